//! What the commands add to the readers: the flags in messages, and the limit on open files.

use std::process::Command;

use crate::common::{Scratch, succeeded};

#[test]
fn errors_and_remarks_name_the_flag_to_type() {
    let scratch = Scratch::new();
    scratch.write("noisy", " L 10,1\nhello\n");
    scratch.write("decimal", "r 2063814100\nw 14667688\nr 1111157692\n");
    for command in ["inspect", "replay", "convert -o out"] {
        assert!(scratch.fails(1, &format!("{command} --strict noisy")).contains("only --strict"));
        assert!(scratch.fails(1, &format!("{command} --format pinatrace noisy")).contains("check --format"));
        assert!(scratch.fails(2, &format!("{command} --buffer 0 noisy")).contains("--buffer must be"));
        let remarks = String::from_utf8(scratch.run(&format!("{command} decimal")).stderr).unwrap();
        assert!(remarks.contains("--radix 16 changes it"), "{remarks}");
    }
}

#[test]
fn a_folder_may_have_more_thread_files_than_can_be_open() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("threads")).unwrap();
    let mut expected = Vec::new();
    for thread in 0..300u64 {
        // All timestamps are equal, so the order of the names decides. The lengths differ, so the open files are scattered.
        let loads = vec![(0u16, 8u16, thread << 12); 1 + thread as usize % 7];
        loads.iter().for_each(|load| faultline_trace::Access::load(load.2, 8).encode(&mut expected));
        let entries = [vec![(25, 0, 7), (28, 2, 5)], loads, vec![(26, 0, 0)]].concat();
        let bytes = entries.iter().flat_map(|(kind, size, address)| {
            [&kind.to_le_bytes()[..], &size.to_le_bytes(), &address.to_le_bytes()].concat()
        });
        scratch.write(&format!("threads/{thread:03}"), bytes.collect::<Vec<_>>());
    }
    let script = r#"ulimit -n 128 && "$0" convert threads -o out && "$0" replay --json threads"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_faultline")]).current_dir(scratch.dir());
    let replayed = succeeded(&shell.output().unwrap());
    assert!(replayed.contains(&format!(r#""accesses":{}"#, expected.len() / 10)), "{replayed}");
    assert!(std::fs::read(scratch.path("out")).unwrap() == expected);
}

#[test]
fn the_columns_that_a_refusal_suggests_read_the_trace() {
    let scratch = Scratch::new();
    scratch.write("codes", "10 0 0x5a040\n25 1 0x7b080\n40 2 0x400b1c\n");
    assert!(scratch.fails(1, "replay codes").contains("--columns other,op,address"));
    assert_eq!(scratch.json("replay --columns other,op,address codes")["stores"], 1);
    assert_eq!(scratch.json("inspect --columns cycle,op,address codes")["records"]["fetches"], 1);
    assert!(scratch.fails(2, "inspect --columns cycle,op,addr codes").contains("named address"));
}
