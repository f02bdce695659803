use super::{MappingRow, Matches, Rules};
use crate::{Frame, Source};

/// A stack written innermost first, each frame `function`, `function @ file` or `function in binary`.
fn matches(rules: &Rules, stack: &[&str]) -> Vec<Matches> {
    let matches = |frame: &&str| {
        let (frame, binary) = frame.split_once(" in ").unwrap_or((frame, "app"));
        let (function, file) = frame.split_once(" @ ").map_or((frame, None), |(name, file)| (name, Some(file.into())));
        rules.matches(&Frame { function: function.into(), file, binary: binary.into(), ..Frame::default() }, false)
    };
    stack.iter().map(matches).collect()
}

fn phase(rules: &Rules, stack: &[&str]) -> Option<String> {
    let (phase, rule) = rules.phase(&matches(rules, stack), false);
    rule.map(|_| phase)
}

#[test]
fn the_site_is_the_innermost_code_of_the_program() {
    let rules = Rules::parse("[[skip]]\nfunctions = ['Pool::*']\n[[phase]]\nname = 'alloc'\nbinaries = ['libown*']");
    let rules = rules.unwrap();
    let (mmap, add) = ("mmap in libc.so.6", "<app::Matrix as core::ops::Add>::add");
    for (stack, site, source) in [
        (&[mmap, "load", "main"][..], "load", Source::Direct),
        (&["mmap", "sysmalloc_mmap", "malloc", "make", "main", "_start"], "make", Source::Allocator),
        (&[mmap, "pages_map", "_rjem_malloc", "make"], "make", Source::Arena),
        (
            &["[libmimalloc.so.2] in libmimalloc.so.2", "std::vector<int>::resize", "Job::Job", "std::thread::run"],
            "Job::Job",
            Source::Arena,
        ),
        (&["calloc", "<u8 as alloc::vec::spec_from_elem::SpecFromElem>::from_elem", add], add, Source::Allocator),
        (&["malloc", "Pool::grow", "make"], "make", Source::Allocator),
        (&[mmap, "inner", "get in libown.so", "make"], "make", Source::Allocator),
        (
            &[mmap, "PyList_New in python3.11", "guilty in [generated code]"],
            "guilty in [generated code]",
            Source::Arena,
        ),
        (
            &["malloc", "PyList_New in python3.11", "_start in python3.11"],
            "PyList_New in python3.11",
            Source::Allocator,
        ),
    ] {
        let found = Rules::site(&matches(&rules, stack)).unwrap();
        assert_eq!((stack[found.depth as usize], found.source), (site, source));
    }
    assert_eq!(Rules::site(&[]), None);
}

#[test]
fn common_libraries_are_known() {
    let rules = Rules::default();
    for (stack, expected) in [
        (&["<core::hash::sip::Hasher<S> as core::hash::Hasher>::write", "emu::step"][..], Some("hash")),
        (&["std::_Hashtable<int, std::pair<int const, int> >::find", "main"], Some("hash")),
        (&["[libc.so.6]", "__isoc99_sscanf", "main"], Some("parse")),
        (&["core::num::<impl u64>::from_str_radix", "emu::read"], Some("parse")),
        (&["_int_malloc", "malloc", "g_hash_table_insert"], Some("alloc")),
        (&["find @ /usr/include/c++/12/bits/hashtable.h", "main"], Some("hash")),
        (&["lz4_flex::block::decompress::decompress_into", "main"], Some("parse")),
        (&["[liblzma.so.5]", "lzma_code", "main"], None),
        (&["run<std::unordered_map<int, int> >", "main"], None),
    ] {
        assert_eq!(phase(&rules, stack).as_deref(), expected, "{stack:?}");
    }
}

#[test]
fn a_version_1_file_adds_phases_and_mappings() {
    let text = include_str!("version1.toml");
    // As an editor on Windows saves it.
    let rules = Rules::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(rules.phases(), ["decode", "hash", "access"]);
    assert_eq!(phase(&rules, &["decode_rv64", "cpu_step"]).unwrap(), "decode");
    assert_eq!(phase(&rules, &["probe @ /home/a/emu/src/tlb.c", "cpu_step"]).unwrap(), "hash");
    assert_eq!(phase(&rules, &["probe @ /home/a/emu/src/not_tlb.c", "cpu_step"]).unwrap(), "access");
    assert_eq!(phase(&rules, &["malloc", "cpu_step"]).unwrap(), "alloc");
    assert_eq!(rules.fault_row("/var/vm/ram.img", 4096), Some(MappingRow::Guest));
    assert_eq!(rules.fault_row("[anon]", 4096), Some(MappingRow::Other));
    assert_eq!(rules.fault_row("[anon]", 1 << 30), None);
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    for (text, expected) in [
        ("\n[[phase]]\nname = \"x\"\nfunction = [\"f\"]", "line 4: unknown field `function`"),
        ("[[phase]]\nname = \"blocked\"\nfunctions = [\"f\"]", "line 2: `blocked` is a timed row"),
        ("[[phase]]\nname = \"<b>\"\nfunctions = [\"f\"]", "line 2: the phase \"<b>\" must be"),
        ("[[phase]]\nname = \"x\"", "line 2: the phase `x` has no patterns"),
        ("[[phase]]\nname = \"x\"\nfiles = [\n\"\"]", "line 4: a pattern must have"),
        ("[[mapping]]\nrow = \"guest\"", "line 2: unknown variant `guest`"),
        ("version = 2", "line 1: these rules are version 2"),
        (&format!("x = {}", "[".repeat(100_000)), "line 1: "),
    ] {
        let error = Rules::parse(text).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
