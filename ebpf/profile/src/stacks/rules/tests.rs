use super::{MappingRow, Rules};

/// The phase of a stack written innermost first, each frame `function`, `function @ file` or `function (ours)`.
fn phase(rules: &Rules, stack: &[&str]) -> Option<String> {
    let matches = |frame: &&str| match frame.split_once(" @ ") {
        Some((function, file)) => rules.matches(function, Some(file), false),
        None => rules.matches(frame.trim_end_matches(" (ours)"), None, frame.ends_with(" (ours)")),
    };
    let frames: Vec<_> = stack.iter().map(matches).collect();
    rules.choose(frames.into_iter(), false).map(|(_, rule)| rule.phase().to_owned())
}

#[test]
fn our_own_code_decides_for_the_libraries_under_it() {
    let rules = Rules::default();
    let (run, find) = ("faultline_replay::fused::run", "hashbrown::raw::RawTable<T,A>::find");
    for (stack, expected) in [
        (&["core::ptr::read", run][..], "access"),
        (&["core::ptr::read", "faultline_replay::decode::record", run], "parse"),
        (&[find, "faultline_memory::table::Table<H>::get", run], "hash"),
        (&["<faultline_memory::hasher::Fold as core::hash::Hasher>::finish", run], "hash"),
        (&[find, "faultline_trace::stats::count", run], "parse"),
        (&["memcpy", "ZSTD_execSequence", "faultline_trace::decompress::pump"], "parse"),
        (
            &[find, "faultline_memory::table::Table<H>::get", "faultline_memory::tier::<impl Pages>::evict_some", run],
            "tier",
        ),
        (&["faultline_memory::tier::<impl Pages>::new_frame", run], "access"),
        (&["faultline_replay::fused::run::<faultline_memory::hasher::Fold>"], "access"),
        (&["memcpy", "lz4_flex::block::decompress::decompress_into (ours)"], "tier"),
        (&["faultline_memory::page_cache::prefetch", "faultline_replay::decode::Cursor::prefetch", run], "parse"),
        (&["faultline_memory::page_cache::prefetch", "faultline_memory::batch::run", run], "access"),
        (&["faultline_profile::clock::read", run], "user_other"),
    ] {
        assert_eq!(phase(&rules, stack).as_deref(), Some(expected), "{stack:?}");
    }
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
