//! `inspect` and the simulated TLB, on traces small enough to work out by hand.

use faultline_locality::{Bucket, CacheShape, HotPage, Options, inspect, simulate_tlb};
use faultline_mapping::Budget;
use faultline_trace::ReadOptions;
use faultline_trace::generate::{Encoding, Shape, Workload};

use crate::{inspected, open, workload};

const LOG: &[u8] = b"I  1000,3\n L 2000,8\n S 2ffe,4\n L 3000,1\nI  1003,1\n M 12000,8\n L 2000,2\n";

fn triples(buckets: &[Bucket]) -> Vec<(u64, u64, u64)> {
    buckets.iter().map(|bucket| (bucket.min, bucket.max, bucket.count)).collect()
}

#[test]
fn every_figure_of_a_small_trace() {
    // The accesses' pages: 1 1 2 2+3 3 1 12 12 2.
    let found = inspected(LOG, &ReadOptions::default(), "1x2x4096");
    let order = found.sequence.unwrap();
    assert_eq!((found.records.fetches, found.records.loads, found.records.stores), (2, 4, 2));
    assert_eq!((found.accesses, found.loads, found.stores, order.straddles), (9, 7, 2, 1));
    let widths: Vec<_> = found.widths.iter().map(|width| (width.bytes, width.loads, width.stores)).collect();
    assert_eq!(widths, [(1, 3, 0), (2, 2, 0), (4, 0, 1), (8, 2, 1)]);
    assert_eq!((found.pages, found.pages_written, order.page_transitions, order.unwritten_loads), (4, 3, 5, 5));
    assert_eq!(triples(&order.run_lengths), [(1, 1, 3), (2, 3, 3)]);
    assert_eq!(triples(&order.reuse_distances), [(0, 0, 4), (2, 3, 2)]);
    assert_eq!(order.hottest_pages[1], HotPage { address: 0x2000, loads: 2, stores: 1 });
    // Pages 2 and 0x12 share an entry of 16, and not of 64.
    assert_eq!(order.page_caches.iter().map(|cache| cache.hits).collect::<Vec<_>>()[..3], [3, 4, 5]);
    assert_eq!((found.tlb.misses_4k, found.tlb.misses_2m), (4, 1));
    let cache = found.cache.unwrap();
    assert_eq!((cache.hits, cache.misses, cache.evictions), (2, 4, 2));
}

#[test]
fn skipped_fetches_stay_in_the_records() {
    let found = inspected(LOG, &ReadOptions { skip_fetches: true, ..ReadOptions::default() }, "3x1x24");
    assert_eq!((found.records.fetches, found.accesses, found.pages), (2, 6, 3));
}

#[test]
fn an_empty_trace_has_no_rates() {
    let found = inspected(b"", &ReadOptions::default(), "1x1x1");
    let order = found.sequence.unwrap();
    assert_eq!((found.pages, order.page_transitions, order.page_caches[0].hit_rate), (0, 0, None));
}

#[test]
fn the_tables_of_pages_keep_to_a_budget() {
    let mut reader = open(&workload(Shape::Touch, 60_000, Encoding::Raw), &ReadOptions::default());
    let options = Options { budget: Budget::new("the test", 1 << 20), ..Options::default() };
    let error = inspect(&mut reader, &options, &mut |_| {}).unwrap_err();
    assert!(error.to_string().contains("out of memory"), "{error}");
}

#[test]
fn a_tlb_thrashes_on_small_pages_only() {
    let touch = Workload { size: Some(16 << 20), read_back: true, ..Workload::new(Shape::Touch) };
    let bytes = touch.to_bytes(Encoding::Raw).unwrap();
    for (limit, expected) in [(8192, (8192, 8, true)), (600, (600, 2, false))] {
        let tlb = simulate_tlb(&mut open(&bytes, &ReadOptions::default()), limit).unwrap();
        assert_eq!((tlb.misses_4k, tlb.misses_2m, tlb.whole_trace), expected);
    }
}

#[test]
fn impossible_caches_are_refused() {
    for text in ["", "4x4", "0x1x8", "4x1x8x1", "ax1x8", "99999999x99x64", "1x100000x64"] {
        assert!(text.parse::<CacheShape>().is_err(), "{text}");
    }
}
