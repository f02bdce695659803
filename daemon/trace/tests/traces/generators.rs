//! The workloads are what their descriptions say.

use faultline_trace::Access;
use faultline_trace::generate::{Encoding, Shape, Workload};

use crate::common::{addresses, read, workload};

fn accesses(workload: Workload) -> Vec<Access> {
    read(workload.to_bytes(Encoding::Raw).unwrap()).accesses
}

#[test]
fn the_seed_decides_and_the_length_is_exact() {
    for shape in [Shape::Fib, Shape::Exec, Shape::Scatter, Shape::Touch, Shape::Edges, Shape::KeyValue] {
        let seeded = |seed| accesses(Workload { accesses: Some(777), seed, ..Workload::new(shape) });
        assert!(seeded(1).len() == 777 && seeded(1) == seeded(1) && seeded(1) != seeded(2), "{shape:?}");
        assert_eq!(workload(shape, 0, Encoding::Raw), []);
    }
}

#[test]
fn lackey_text_gives_the_same_accesses_and_values() {
    for shape in [Shape::Fib, Shape::Exec, Shape::Scatter] {
        let [raw, text] = [Encoding::Raw, Encoding::Lackey].map(|encoding| read(workload(shape, 30_000, encoding)));
        assert!(text.format == "lackey" && text.accesses == raw.accesses, "{shape:?}");
    }
}

#[test]
fn edges_reaches_the_last_address() {
    assert!(addresses(&read(workload(Shape::Edges, 20_000, Encoding::Raw))).contains(&u64::MAX));
}

#[test]
fn touch_strides_and_key_value_has_headers() {
    let touch = Workload { size: Some(8193), stride: 1 << 32, zeros: true, ..Workload::new(Shape::Touch) };
    assert_eq!(accesses(touch), [0, 1 << 44, 2 << 44].map(|address| Access::store(address, 8, 0)));
    assert!(Workload { stride: 1 << 51, ..touch }.length().is_err());

    let stores = accesses(Workload { size: Some(1 << 20), ..Workload::new(Shape::KeyValue) });
    assert_eq!(stores.len(), 2 * (8 + 127));
    assert!(stores.iter().all(|store| (store.value != Some(0)) == (store.address % (512 << 10) < 64)));
}
