use std::os::unix::fs::FileExt;

use crate::common::Scratch;

/// A scratch folder with `whole` and its halves `first` and `second`, and with `first` saved as `s`.
fn halves() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("gen edges -n 4000 -o whole");
    scratch.ok("convert whole --take 2000 -o first");
    scratch.ok("convert whole --skip 2000 -o second");
    scratch.ok("replay first --save s");
    scratch
}

#[test]
fn a_snapshot_can_be_saved_over_the_one_that_was_restored() {
    let scratch = halves();
    let digest = &scratch.json("replay --digest whole")["memory_digest"];
    for mode in ["owned", "read"] {
        let outcome = scratch.json(&format!("replay second --digest --restore s --restore-mode {mode}"));
        assert_eq!(&outcome["memory_digest"], digest);
    }
    let saved = scratch.json("replay second --restore s --resident 64K --save s");
    assert_eq!(&scratch.json("snapshot verify --json s")["memory_digest"], digest);
    assert_eq!(scratch.json("snapshot info --json s")["pages"], saved["saved_pages"]);
}

#[test]
fn read_shows_bytes_across_pages_and_unwritten_ones_as_zeros() {
    let scratch = Scratch::new();
    scratch.write("t", [&[1, 4][..], &0xffe_u64.to_le_bytes(), b"a\x1bcd"].concat());
    scratch.ok("replay t --save s");
    assert_eq!(scratch.json("snapshot read --json s 0xffd 6")["hex"], "00611b636400");
    assert_eq!(scratch.ok("snapshot read s 4094 4 --raw"), "a\x1bcd");
    assert!(scratch.ok("snapshot read s 0xffe 4").ends_with("|a.cd|\n"));
    assert!(scratch.fails(1, "snapshot read s 0xffffffffffffffff 2").contains("past the end"));
}

#[test]
fn damage_is_named_and_a_failed_replay_leaves_the_old_file() {
    let scratch = halves();
    let file = std::fs::File::options().write(true).open(scratch.path("s")).unwrap();
    file.write_all_at(b"damage", 4096 + 2000).unwrap();
    let before = std::fs::read(scratch.path("s")).unwrap();
    scratch.ok("snapshot info s");
    for command in ["snapshot verify s", "replay second --restore s --save s", "replay second --restore s --digest"] {
        let error = scratch.fails(1, command);
        assert!(error.contains("s: the snapshot is damaged") && error.contains("at byte 4096"), "{error}");
    }
    assert_eq!(std::fs::read(scratch.path("s")).unwrap(), before);
    assert!(scratch.fails(1, "replay second --restore whole").contains("whole: not a faultline snapshot"));
}
