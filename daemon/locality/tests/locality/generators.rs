//! The generated workloads have the locality that their descriptions promise.

use faultline_locality::Inspection;
use faultline_trace::ReadOptions;
use faultline_trace::generate::{Encoding, Shape, Workload};

use crate::{inspected, workload};

fn profile(shape: Shape, accesses: u64) -> Inspection {
    inspected(&workload(shape, accesses, Encoding::Raw), &ReadOptions::default(), "1x1x1")
}

#[test]
fn exec_has_the_published_profile() {
    let found = profile(Shape::Exec, 1_000_000);
    let order = found.sequence.as_ref().unwrap();
    let percent = |part: u64| 100 * part / found.accesses;
    assert!((80..=86).contains(&percent(found.widths[1].loads)), "{found:?}");
    assert!((6..=9).contains(&percent(found.stores)) && (30..=38).contains(&percent(order.page_transitions)));
    assert!((86..=94).contains(&(100 * order.unwritten_loads / found.loads)));
}

#[test]
fn fib_edges_and_scatter_have_their_traits() {
    let fib = profile(Shape::Fib, 100_000);
    assert_eq!((fib.stores, fib.pages), (1, 2));
    let edges = profile(Shape::Edges, 20_000);
    assert!(
        edges.sequence.unwrap().straddles > 1000
            && edges.widths.iter().all(|width| width.loads > 0 && width.stores > 0)
    );
    let scatter = Workload { accesses: Some(20_000), size: Some(1 << 20), ..Workload::new(Shape::Scatter) };
    assert_eq!(inspected(&scatter.to_bytes(Encoding::Raw).unwrap(), &ReadOptions::default(), "1x1x1").pages, 256);
}
