//! What every driver must do. A case is generic over the family, and runs on each subject.

use std::time::Duration;

use hcakit::emu::Card;
use hcakit::emu::mlx5::ConnectX5;
use hcakit::{AnyFamily, OpenOptions};

use self::ethernet::{MLX5_STRICT, MLX5_VIRTUAL};
use crate::rig::Subject;

/// Makes a test of each case for each subject.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        cases!(@ mlx5_ethernet, MLX5_ETHERNET: $($case)*);
        cases!(@ mlx5_infiniband, MLX5_INFINIBAND: $($case)*);
        cases!(@ mlx5_blueflame, MLX5_BLUEFLAME: $($case)*);
    };
    (@ $module:ident, $subject:ident: $($case:ident)*) => {
        mod $module {
            $(#[test]
            fn $case() {
                super::$case(&crate::conformance::$subject);
            })*
        }
    };
}

mod ethernet;
mod failures;
mod keys;
mod lifetimes;
mod limits;
mod memory;
mod prepared;
mod random;
mod rings;
mod states;
mod threads;
mod transfers;
mod transports;

pub const MLX5_ETHERNET: Subject<AnyFamily> =
    Subject { spec: "mlx5", open: |options, card| options.open_card(card), delay_dma: delay_mlx5 };

pub const MLX5_INFINIBAND: Subject<AnyFamily> = Subject { spec: "mlx5,link=ib", ..MLX5_ETHERNET };

pub const MLX5_BLUEFLAME: Subject<AnyFamily> = Subject {
    open: |options, card| OpenOptions { blueflame: true, ..options }.open_card(card),
    ..MLX5_ETHERNET
};

fn delay_mlx5(card: &Card, delay: Duration) {
    card.with_model(|model: &mut ConnectX5, context| model.delay_dma(context, delay)).unwrap();
}
