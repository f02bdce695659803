//! Man pages and shell completions.

use std::fs::{read_dir, read_to_string};
use std::process::Command;

use crate::common::{Scratch, succeeded};

#[test]
fn every_page_has_each_flag_of_its_help_and_its_links_lead_somewhere() {
    let scratch = Scratch::new();
    scratch.ok("man -o new/man1");
    let folder = scratch.path("new/man1");
    assert!(folder.join("faultline-daemon.1").exists() && folder.join("faultline-memory-save.1").exists());
    for entry in read_dir(&folder).unwrap() {
        let path = entry.unwrap().path();
        let page = read_to_string(&path).unwrap().replace("\\-", "-");
        let words = path.file_stem().unwrap().to_str().unwrap().strip_prefix("faultline").unwrap().replace('-', " ");
        let help = scratch.ok(&format!("{words} -h"));
        let flags = help.split(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
        for flag in flags.filter(|word| word.starts_with("--")) {
            assert!(page.contains(flag), "{path:?} lacks {flag}");
        }
        for link in
            page.lines().filter(|line| line.starts_with("faultline-")).filter_map(|line| line.strip_suffix("(1)"))
        {
            assert!(folder.join(format!("{link}.1")).exists(), "{path:?} points to {link}");
        }
    }
    assert_eq!(scratch.ok("man memory save"), read_to_string(folder.join("faultline-memory-save.1")).unwrap());
}

#[test]
fn a_wrong_page_or_folder_is_named() {
    let scratch = Scratch::new();
    assert!(scratch.fails(2, "man memory fly").contains("`faultline memory` has no command `fly`"));
    scratch.write("file", "");
    assert!(scratch.fails(1, "man -o file").contains("cannot create file"));
}

#[test]
#[ignore = "needs groff"]
fn groff_sets_a_page_without_warnings_and_keeps_each_example_on_its_line() {
    let scratch = Scratch::new();
    scratch.write("page.1", scratch.ok("man gen"));
    let output =
        Command::new("groff").args(["-k", "-man", "-Tutf8", "-ww", "-P-cbou"]).arg(scratch.path("page.1")).output();
    let output = output.expect("groff is installed");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let text = succeeded(&output).replace('\u{2212}', "-");
    let help = scratch.ok("gen --help");
    for example in help.split_once("Examples:\n").unwrap().1.lines() {
        assert!(text.lines().any(|line| line.trim() == example.trim()), "{example} is not in {text}");
    }
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_commands_flags_and_values() {
    let scratch = Scratch::new();
    scratch.write("completions", scratch.ok("completions bash"));
    let complete = |line: &str| {
        let script = r#"source ./completions; COMP_WORDS=(faultline "$@") COMP_CWORD=$#
            _faultline faultline "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", script, "bash"]).args(line.split(' ')).current_dir(scratch.dir());
        succeeded(&bash.output().expect("bash is installed"))
    };
    assert_eq!(complete("doc"), "doctor\n");
    assert_eq!(complete("stat --dig"), "--digest\n");
    assert_eq!(complete("replay --thp ma"), "madvise\n");
    assert_eq!(complete("memory sa"), "save\n");
}
