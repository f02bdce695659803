//! The phase rules for a replay's code.

use std::sync::LazyLock;

use faultline_account::rules::OwnRules;

/// The rules that tell the phases of a replay apart, for [`faultline_account::rules::Rules::with_own`].
pub static OWN_RULES: LazyLock<OwnRules> =
    LazyLock::new(|| OwnRules::new(include_str!("faultline.toml"), include_str!("dependencies.toml")));

#[cfg(test)]
mod tests {
    use faultline_account::Frame;
    use faultline_account::rules::Rules;

    use super::OWN_RULES;

    #[test]
    fn our_own_code_decides_for_the_libraries_under_it() {
        let rules = Rules::default().with_own(&OWN_RULES);
        let matches = |name: &&str| {
            let frame = Frame { function: name.trim_end_matches(" (ours)").to_owned(), ..Frame::default() };
            rules.matches(&frame, name.ends_with(" (ours)"))
        };
        let (run, find) = ("faultline_replay::fused::run", "hashbrown::raw::RawTable<T,A>::find");
        for (stack, expected) in [
            (&["core::ptr::read", run][..], "access"),
            (&["core::ptr::read", "faultline_replay::decode::record", run], "parse"),
            (&[find, "faultline_memory::table::Table<H>::get", run], "hash"),
            (&["<faultline_memory::hasher::Fold as core::hash::Hasher>::finish", run], "hash"),
            (&[find, "faultline_trace::stats::count", run], "parse"),
            (&["memcpy", "ZSTD_execSequence", "faultline_trace::decompress::pump"], "parse"),
            (
                &[
                    find,
                    "faultline_memory::table::Table<H>::get",
                    "faultline_memory::tier::<impl Pages>::evict_some",
                    run,
                ],
                "tier",
            ),
            (&["faultline_memory::tier::<impl Pages>::new_frame", run], "access"),
            (&["faultline_replay::fused::run::<faultline_memory::hasher::Fold>"], "access"),
            (&["memcpy", "lz4_flex::block::decompress::decompress_into (ours)"], "tier"),
            (&["faultline_memory::page_cache::prefetch", "faultline_replay::decode::Cursor::prefetch", run], "parse"),
            (&["faultline_memory::page_cache::prefetch", "faultline_memory::batch::run", run], "access"),
            (&["HUF_compress4X_repeat (ours)", "ZSTD_compressStream2 (ours)"], "user_other"),
            (&["faultline_profile::clock::read", run], "user_other"),
        ] {
            assert_eq!(rules.phase(&stack.iter().map(matches).collect::<Vec<_>>(), false).0, expected, "{stack:?}");
        }
    }
}
