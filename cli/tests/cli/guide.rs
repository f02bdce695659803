//! The commands in the README and the guide, run as they stand there but on smaller inputs.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::common::{BINARY, Scratch, succeeded};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The files and helpers that the pages take for granted.
const STAGE: &str = r#"
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
export HOME=$PWD XDG_RUNTIME_DIR=$PWD
ln -s "$ROOT"/{docs,daemon} . && mkdir traces bin && PATH=$PATH:$PWD/bin
ln -s "$(command -v redis-check-rdb)" bin/redis-server
sed 's/range(400)/range(100)/' docs/walkthrough/heat.py > heat.py
echo 'def app(_, start): start("200 OK", []); return [b""]' > app.py
cc -g docs/walkthrough/heat.c -o app
cp daemon/trace/tests/fixtures/lackey.log gzip.log
for name in {exec,long,boot,work}.bin guest.flt traces/{a,b}.zst; do faultline gen exec -n 100k -o $name; done
for size in old:8M new:64M; do echo "exec dd if=/dev/zero of=/dev/null count=1 bs=${size#*:}" > ${size%:*}; done
sed -i '1i#!/bin/sh' old new && chmod +x old new
sleep 300 & service=$!
listening() { until faultline status; do sleep 0.1; done >/dev/null 2>&1; }
top() {
    (until grep -qs help screen; do sleep 0.1; done; echo q) |
        script -qfec "stty rows 40 cols 120; faultline top $*" screen
}
"#;

/// What is changed in a command, in this order.
const CHANGES: &[(&str, &str)] = &[
    ("gen scatter", "gen scatter -n 100k --size 32M"),
    ("gen exec -o", "gen exec -n 100k -o"),
    ("-n 50M", "-n 100k"),
    ("faultline compare", "faultline compare --runs 3 --probed-runs 0"),
    ("--fail-on wall,memory", "--fail-on memory"),
    ("wrk -d5s", "wrk -d1s"),
    ("gunicorn", "gunicorn -b localhost:8000"),
    ("tune --ready", "tune --time 1s --ready"),
    ("-t set", "-t set -n 2000"),
    ("sudo faultline", "faultline"),
    ("22398 --duration 5s", "$service --duration 1s"),
    ("25830", "$service"),
    ("faultline top", "top"),
    ("faultline &", "faultline & listening"),
    ("faultline diff", "cp run.rec before.rec; faultline diff"),
    ("--html run.html", "--html run.html && cat run.html"),
    ("--first-rules app.toml", "--first-rules app.toml && cat app.toml"),
    ("-o gzip.flt", "-o gzip.flt && faultline inspect gzip.flt"),
    ("radix=target/release", "radix=$BUILT"),
    ("$radix exec.bin  ", "$radix exec.bin | grep -c $(faultline replay exec.bin | awk '/checksum/ { print $3 }')"),
];

/// The first entry whose text is in a command has its exit status, and something that it must print.
const CLAIMS: &[(&str, i32, &str)] = &[
    ("stat -- python3", 0, "memory that was given back"),
    ("stat -p", 0, "-v shows every table"),
    ("stat -v", 0, "rusage counts"),
    ("stat --rules", 0, "radix exec.bin"),
    ("stat exec.bin", 0, "100 k accesses"),
    ("footprint -p", 0, "heap, in use"),
    ("top scatter.bin", 0, "scatter.bin"),
    ("top", 0, "long.bin"),
    ("--html", 0, "</html>"),
    ("--first-rules", 0, "by_columns"),
    ("--rules app.toml", 0, "\n  by_columns "),
    ("faultline report", 0, "Functions"),
    ("faultline record", 0, "recorded"),
    ("faultline diff", 0, "inconclusive"),
    ("--fail-above", 1, "memory"),
    ("compare --vary MALLOC", 0, "MALLOC_ARENA_MAX"),
    ("--out results", 0, "b.zst"),
    ("hasher=sip,fx", 0, "varying hasher"),
    ("backend=map", 0, "varying backend"),
    (":::", 0, "3 unprobed rounds"),
    ("faultline compare", 0, "guest in huge pages"),
    ("tune --ready", 0, "Inconclusive"),
    ("faultline capture", 0, "accesses in"),
    ("--page-size", 0, "pages dirtied in a segment"),
    ("inspect heat.flt", 0, "TLB misses are on `grid` (32.0 MiB, static), in by_columns at heat.c:11"),
    ("faultline convert", 0, "gzip.flt  packed"),
    ("faultline wait", 0, "load checksum"),
    ("replay --memory", 0, "load checksum"),
    ("memory read", 0, "de ad be ef"),
    ("$radix exec.bin", 0, "1\n"),
];

/// These only prepare for a later command, and must succeed.
const STEPS: &[&str] =
    &["faultline gen", "faultline daemon", "faultline memory", "export FAULTLINE_SOCKET=$", "id=", "radix=", "cc "];

/// These change the machine or need a cluster, so `scripts/test-install`, `test-service` and `test-slurm` try what they
/// do. The rest are the walk-through's.
const ELSEWHERE: &[&str] =
    &["scripts/", "cargo ", "sudo apt", "sudo user", "systemctl", "=/run/faultline", "--slurm", "tune --time 30s"];

/// The lines of `sh` blocks, and those after a prompt.
fn commands(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap().replace("\\\n", "");
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let lines = blocks.flat_map(|(language, block)| {
        let has_prompts = !page.contains("why-slow");
        block.lines().filter_map(move |line| match language {
            "sh" => Some(line),
            _ => line.strip_prefix("$ ").filter(|_| has_prompts),
        })
    });
    let is_ours = |line: &&str| !line.is_empty() && !ELSEWHERE.iter().any(|text| line.contains(text));
    lines.map(|line| line.split(" # ").next().unwrap()).filter(is_ours).map(str::to_owned).collect()
}

fn follow(pages: &[&str]) {
    let (scratch, built) = (Scratch::new(), Path::new(BINARY).parent().unwrap());
    let commands: Vec<String> = pages.iter().flat_map(|page| commands(page)).collect();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut script = STAGE.to_owned();
    for (index, command) in commands.iter().enumerate() {
        let changed = CHANGES.iter().fold(command.clone(), |command, (from, to)| command.replace(from, to));
        let changed = changed.replace("7777", &port).replace(":8000", &format!(":{port}"));
        script += &format!("{{ {changed}\n}} >{index}.out 2>&1; echo $?\n");
    }
    let mut shell = Command::new("bash");
    shell.args(["-c", &script]).current_dir(scratch.dir()).stdin(Stdio::null()).env_remove("FAULTLINE_SOCKET");
    shell.env("PATH", format!("{}:/usr/bin:/bin", built.display())).env("ROOT", ROOT).env("BUILT", built);
    let statuses = succeeded(&shell.env("TERM", "xterm").output().unwrap());
    assert!(!commands.is_empty() && statuses.lines().count() == commands.len(), "{statuses}");
    for (index, (command, status)) in commands.iter().zip(statuses.lines()).enumerate() {
        let printed = std::fs::read_to_string(scratch.path(&format!("{index}.out"))).unwrap();
        let claim = CLAIMS.iter().find(|(text, ..)| command.contains(text)).map(|&(_, status, text)| (status, text));
        let step = STEPS.iter().any(|start| command.starts_with(start)).then_some((0, ""));
        let (expected, text) = claim.or(step).unwrap_or_else(|| panic!("nothing is claimed of: {command}"));
        assert!(status == expected.to_string() && printed.contains(text), "{command}: status {status}\n{printed}");
    }
}

macro_rules! pages {
    ($($name:ident: $($page:literal),+;)*) => {
        const PAGES: &[&str] = &[$($($page),+),*];
        $(
            #[test]
            #[ignore = "needs eBPF privilege, the built examples, Valgrind, numpy, gunicorn, wrk and Redis"]
            fn $name() {
                follow(&[$($page),+]);
            }
        )*
    };
}

pages! {
    the_readme: "README.md";
    comparing: "docs/compare.md";
    programs: "docs/why-slow.md", "docs/why-so-big.md", "docs/tune.md", "docs/services.md";
    replays: "docs/traces.md", "docs/recordings.md", "docs/trust.md", "docs/library.md";
    the_daemon: "docs/daemon.md";
}

#[test]
fn no_other_page_has_a_command() {
    let names = std::fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().file_name());
    for page in names.map(|name| format!("docs/{}", name.display())).filter(|page| page.ends_with(".md")) {
        assert!(PAGES.contains(&&*page) || commands(&page).is_empty(), "{page}: {:?}", commands(&page));
    }
}
