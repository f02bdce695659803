//! Names from a trace's notes, as mappings, heap blocks and generated code come and go.

use faultline_locality::{HUGE_PAGE, HugePages, Inspection, Object, Options, inspect};
use faultline_trace::ReadOptions;
use faultline_trace::packed::Repacker;

use crate::open;

/// Generated code that is named `early` before it runs loads 8 bytes of each page of a heap block, twice. The block has
/// 8 MiB less a page, and `early` allocated it. Once it is freed, code that is named `late` only afterwards stores to its
/// first page and to `data.bin`. Last comes one fetch from `/missing/program`.
const TRACE: &[u8] = include_bytes!("../../../trace/tests/fixtures/notes-version2.flt");

fn inspected(bytes: &[u8], skip: u64) -> Inspection {
    inspect(&mut open(bytes, &ReadOptions::default()), &Options { skip, ..Options::default() }, &mut |_| {}).unwrap()
}

fn objects(found: &Inspection) -> Vec<(&str, u64)> {
    let mut objects: Vec<_> =
        found.objects.iter().map(|object| (object.name.as_str(), object.costs.accesses)).collect();
    objects.sort_unstable();
    objects
}

#[test]
fn a_file_of_version_2_names_its_code_and_data() {
    let found = inspected(TRACE, 0);
    let functions: Vec<_> = found.functions.iter().map(|row| (row.at.function.as_str(), row.costs.accesses)).collect();
    assert_eq!(functions, [("early", 4 * 2047), ("late", 3), ("[program]", 1)]);
    let expected = [
        ("data.bin", 1),
        ("heap from early", 2 * 2047),
        ("other heap", 1),
        ("program", 1),
        ("small anonymous mappings", 2 * 2047 + 1),
    ];
    assert_eq!(objects(&found), expected);
    let Object { bytes, costs, huge_pages, .. } = found.objects[0];
    assert_eq!((bytes, costs.first_touches, costs.tlb_misses_4k), (4 * HUGE_PAGE - 4096, 2047, 2 * 2047));
    assert_eq!(huge_pages, Some(HugePages { tlb_misses_removed: 2 * 2047 - 4, extra_bytes: 4096 }));
    assert_eq!(found.remarks, ["/missing/program cannot be read here, so it gives no names"]);
}

#[test]
fn notes_from_before_a_range_still_hold_in_it_and_in_its_copy() {
    for skip in [100, 6000] {
        let (mut reader, mut copy) = (open(TRACE, &ReadOptions::default()), Vec::new());
        let mut repacker = Repacker::new(&mut reader, &mut copy, skip, None).unwrap().unwrap();
        while repacker.step(&mut reader).unwrap().unwrap() {}
        repacker.writer().end().unwrap();
        drop(repacker);
        let (range, copied) = (inspected(TRACE, skip), inspected(&copy, 0));
        assert_eq!(objects(&range)[1], ("heap from early", 2 * 2047 - skip / 2));
        assert_eq!((range.objects, range.functions), (copied.objects, copied.functions));
    }
}
