//! The phase rules for a replay's code.

use std::sync::LazyLock;

use faultline_account::rules::OwnRules;

/// The rules that tell the phases of a replay apart, for [`faultline_account::rules::Rules::with_own`].
pub static OWN_RULES: LazyLock<OwnRules> =
    LazyLock::new(|| OwnRules::new(include_str!("faultline.toml"), include_str!("dependencies.toml")));

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use faultline_account::Frame;
    use faultline_account::rules::Rules;

    use super::OWN_RULES;

    /// The full name of each function in the source below `path`, which is that of `module`.
    fn functions(path: &Path, module: &str) -> Vec<String> {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let module =
            if ["src", "lib", "mod"].contains(&stem) { module.to_owned() } else { format!("{module}::{stem}") };
        if let Ok(entries) = path.read_dir() {
            return entries.flat_map(|entry| functions(&entry.unwrap().path(), &module)).collect();
        }
        let source = std::fs::read_to_string(path).unwrap();
        let names = source.split("fn ").skip(1).map(|rest| rest.split(['(', '<']).next().unwrap());
        names.map(|name| format!("{module}::Type::{name}")).collect()
    }

    /// The rules go by names, so renaming or moving hot code would otherwise give its time to `access` in silence.
    #[test]
    fn the_hot_code_is_where_the_rules_look_for_it() {
        let rules = Rules::default().with_own(&OWN_RULES);
        let daemon = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let mut found = BTreeSet::new();
        for name in ["memory", "replay"] {
            for function in functions(&daemon.join(name).join("src"), &format!("faultline_{name}")) {
                let phase = |function: &str| {
                    let frames = [function, "faultline_replay::fused::run"];
                    let frames = frames.map(|name| Frame { function: name.to_owned(), ..Frame::default() });
                    rules.phase(&frames.map(|frame| rules.matches(&frame, true)), false).0.to_string()
                };
                let module = function.split("::Type::").next().unwrap();
                match phase(&function) {
                    own if own == "access" => {}
                    own if own == phase(&format!("{module}::any")) => _ = found.insert(format!("{own}: {module}")),
                    own => _ = found.insert(format!("{own}: {}", function.replace("::Type", ""))),
                }
            }
        }
        let expected = [
            "hash: faultline_memory::hasher",
            "hash: faultline_memory::table",
            "hash: faultline_memory::table::entry",
            "hash: faultline_memory::table::linear",
            "hash: faultline_memory::table::regions",
            "hash: faultline_memory::table::swiss",
            "hash: faultline_memory::tlb",
            "hash: faultline_memory::tlb::regions",
            "hash: faultline_memory::window",
            "parse: faultline_replay::decode",
            "parse: faultline_replay::packed::decode",
            "tier: faultline_memory::tier::bring_back",
            "tier: faultline_memory::tier::codec",
            "tier: faultline_memory::tier::evict_some",
            "tier: faultline_memory::tier::spill",
            "tier: faultline_memory::tier::spill_from_pool",
        ];
        assert_eq!(Vec::from_iter(found), expected, "keep faultline.toml in step, and rerun scripts/bench-account");
    }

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
