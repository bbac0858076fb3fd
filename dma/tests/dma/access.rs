use hcakit_dma::{Error, Placement, Ring};

use crate::iommu::space;

#[test]
fn accessors_check_their_bounds() {
    let memory = space().1.allocate(10, Placement::default()).unwrap();
    memory.write(0, &[1, 2]).unwrap();
    memory.fill(2, 2, 3).unwrap();
    memory.store_be32(4, 0x0405_0607).unwrap();
    memory.store_release(9, 9).unwrap();
    for offset in [10, 12, usize::MAX - 3, usize::MAX] {
        assert!(memory.read(offset, &mut [0]).is_err() && memory.load_acquire(offset).is_err());
        assert!(memory.write(offset, &[0]).is_err() && memory.store_release(offset, 0).is_err());
        assert!(memory.fill(1, offset, 0).is_err() && memory.store_be32(offset, 0).is_err());
    }
    assert!(matches!(memory.store_be32(8, 0), Err(Error::OutOfBounds { .. })));
    assert!(matches!(memory.store_be32(2, 0), Err(Error::Misaligned { offset: 2 })));
    let mut all = [0xff; 10];
    memory.read(0, &mut all).unwrap();
    assert_eq!(all, [1, 2, 3, 3, 4, 5, 6, 7, 0, 9]);
    assert_eq!(memory.load_acquire(9).unwrap(), 9);
}

#[test]
fn a_ring_wraps_and_flips_its_lap_bit() {
    let (_, space) = space();
    let ring = |entries, size| Ring::new(space.allocate_small(64).unwrap(), entries, size);
    assert!(ring(3, 16).is_err() && ring(0, 16).is_err() && ring(4, 0).is_err());
    assert!(ring(8, 16).is_err() && ring(2, usize::MAX).is_err());
    let ring = ring(4, 16).unwrap();
    assert_eq!([0, 3, 4, 7, 8, u32::MAX].map(|index| ring.lap_bit(index)), [0, 0, 1, 1, 0, 1]);
    ring.write(u32::MAX, &[7; 16]).unwrap();
    ring.store_release(7, 15, 1).unwrap();
    let mut entry = [0; 16];
    ring.read(3, &mut entry).unwrap();
    assert_eq!((entry[0], ring.load_acquire(11, 15).unwrap()), (7, 1));
    assert_eq!(ring.memory().load_acquire(48).unwrap(), 7);
    assert!(ring.read(0, &mut [0; 17]).is_err() && ring.load_acquire(0, 16).is_err());
}
