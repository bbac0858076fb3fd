use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use hcakit_wire::{AckTimeout, Gid, Guid, Lid, MacAddr, Mtu, ParseError, Pkey, Psn, Qpn, RnrTimer};

fn spellings<T>(value: T, good: &[&str], bad: &[&str])
where
    T: FromStr<Err = ParseError> + Display + Debug + PartialEq,
{
    for text in good.iter().chain([&value.to_string().as_str()]) {
        assert_eq!(text.parse::<T>().as_ref(), Ok(&value), "{text}");
    }
    for text in bad.iter().chain(&["", " ", "0x", "é", "-1"]) {
        let error = text.parse::<T>().expect_err(text).to_string();
        assert!(error.contains(text) && error.contains("give"), "{error}");
    }
}

#[test]
fn sequence_numbers_wrap() {
    assert_eq!(Psn::new(1 << 24), None);
    assert_eq!(Psn::MAX + 3, Psn::wrapping(2));
    assert_eq!(Psn::wrapping(0) - 1, Psn::MAX);
    assert_eq!(Psn::wrapping(2).since(Psn::MAX), 3);
    assert!(Psn::MAX.is_before(Psn::wrapping(0)));
    assert!(!Psn::wrapping(0).is_before(Psn::MAX) && !Psn::MAX.is_before(Psn::MAX));
}

#[test]
fn numbers_are_decimal_or_hex() {
    spellings(Psn::wrapping(0xab), &["171", " 0XAB "], &["ab", "0x1000000"]);
    spellings(Qpn::MULTICAST, &["16777215"], &["16777216"]);
    spellings(Lid(17), &["17", "0x11"], &["65536", "0x+1"]);
    spellings(Mtu::B4096, &["4k", "4 KiB", "IBV_MTU_4096", "4096B"], &["1500", "5", "4194308k"]);
}

#[test]
fn addresses_are_read_as_the_usual_tools_print_them() {
    spellings(
        Guid(0x0002_c903_00a1_b2c3),
        &["0x0002C90300A1B2C3", "0x2c90300a1b2c3", "0002c90300a1b2c3", "00:02:c9:03:00:a1:b2:c3"],
        &["1234", "0002:c903:00a1", "00002:c903:00a1:b2c3", "0x10002c90300a1b2c3"],
    );
    spellings(
        MacAddr([2, 0, 0x5e, 0x10, 0, 1]),
        &["02-00-5E-10-00-01", "0200.5e10.0001", "02005e100001", "2:0:5e:10:0:1"],
        &["02:00:5e:10:00", "02:00:5e:10:00:01:02"],
    );
    spellings(
        Gid::link_local(MacAddr([2, 0, 0x5e, 0x10, 0, 1])),
        &[
            "FE80:0000:0000:0000:0000:5EFF:FE10:0001",
            "[fe80::5eff:fe10:1]",
            "fe8000000000000000005efffe100001",
            "0xfe80000000000000:0x00005efffe100001",
            "254:128:00:00:00:00:00:00:00:00:94:255:254:16:00:01",
        ],
        &["0002:c903:00a1:b2c3", "10.0.0.256", "10:00:00:00:00:00:00:00:00:00:00:00:00:00:00:01"],
    );
    let mapped: Gid = "10.0.0.1".parse().unwrap();
    assert_eq!(mapped.to_string(), "::ffff:10.0.0.1");
    assert_eq!(mapped.to_ip().to_string(), "10.0.0.1");
}

#[test]
fn an_empty_message_takes_one_packet() {
    assert_eq!(
        [0, 1, 256, 257, 1 << 31].map(|bytes| Mtu::B256.packets(bytes)),
        [1, 1, 1, 2, 1 << 23]
    );
}

#[test]
fn limited_members_cannot_talk_to_each_other() {
    assert!(Pkey(0x7fff).admits(Pkey::DEFAULT));
    assert!(!Pkey(0x7fff).admits(Pkey(0x7fff)));
    assert!(!Pkey(0x8000).admits(Pkey(0x8000)) && !Pkey(0x8001).admits(Pkey(0x8002)));
}

#[test]
fn timers_round_up_to_a_code() {
    let micros =
        [0, 1, 2, 3, 5, 12, 31].map(|code| RnrTimer::wrapping(code).duration().as_micros());
    assert_eq!(micros, [655_360, 10, 20, 30, 60, 640, 491_520]);
    assert_eq!(RnrTimer::from_duration(Duration::ZERO).code(), 1);
    assert_eq!(AckTimeout::from_duration(Duration::ZERO).code(), 1);
    assert_eq!(AckTimeout::from_duration(Duration::MAX).code(), 31);
    spellings(RnrTimer::default(), &["12", "0.5 ms"], &["32"]);
    spellings(AckTimeout::default(), &["14", "67MS"], &["32"]);
    for code in 0..32 {
        spellings(RnrTimer::wrapping(code), &[], &[]);
        spellings(AckTimeout::wrapping(code), &[], &[]);
    }
}
