//! `capture`, and the packed traces that it and `convert` write.

mod names;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};

use faultline_trace::Access;
use rustix::process::{Pid, Signal, kill_process};

use crate::common::{BINARY, Scratch, eventually, failed, succeeded};

/// The tests share one build of the tool, and leave the user's cache alone.
const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/cache");

fn with_planted() -> Scratch {
    with_program(include_str!("stores.c"))
}

/// A folder in which `source` is compiled as `planted`.
fn with_program(source: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("planted.c", source);
    let mut compiler = Command::new("cc");
    succeeded(
        &compiler.args("-O1 -g -pthread planted.c -o planted".split(' ')).current_dir(scratch.dir()).output().unwrap(),
    );
    scratch
}

fn capture(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = scratch.command(&format!("capture {arguments}"));
    command.env("XDG_CACHE_HOME", CACHE);
    command
}

/// The replay of `t.flt` must end with the bytes that the planted program left in its file.
#[track_caller]
fn assert_memory_is_the_dump(scratch: &Scratch) {
    let replayed = scratch.run("replay t.flt --strict --save t.snap");
    succeeded(&replayed);
    let (memory, dump) = (scratch.run("snapshot read t.snap 0x200000000 1M --raw").stdout, read(scratch, "dump"));
    assert_eq!((memory.len(), dump[40]), (dump.len(), 4));
    assert_eq!(memory.iter().zip(&dump).position(|(replayed, dumped)| replayed != dumped), None);
}

fn read(scratch: &Scratch, name: &str) -> Vec<u8> {
    std::fs::read(scratch.path(name)).unwrap()
}

fn mode(scratch: &Scratch, name: &str) -> u32 {
    scratch.path(name).metadata().unwrap().permissions().mode() & 0o777
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

fn ended(mut child: Child) -> std::process::Output {
    eventually("the command's end", || child.try_wait().unwrap());
    child.wait_with_output().unwrap()
}

#[test]
#[ignore = "needs valgrind"]
fn a_replay_gives_the_programs_own_memory_however_it_ends() {
    let scratch = with_planted();
    let alone = Command::new("./planted").arg("exit").current_dir(scratch.dir()).output().unwrap();
    for (ending, status, remark) in [("exit", 7, "1 child process"), ("crash", 139, "SIGSEGV"), ("exec", 8, "by exec")]
    {
        let output = capture(&scratch, &format!("-o t.flt -- ./planted {ending}")).output().unwrap();
        let remarks = failed(status, &output);
        assert!(remarks.contains(remark) && remarks.contains("by exec") == (ending == "exec"), "{remarks}");
        assert_eq!(output.stdout, alone.stdout);
        assert_memory_is_the_dump(&scratch);
    }
    assert_eq!(mode(&scratch, "t.flt"), 0o600);
    assert_eq!(scratch.json("replay t.flt")["values_made_up"], false);
}

#[test]
#[ignore = "needs valgrind"]
fn the_trace_is_whole_after_an_interrupt_and_after_the_program_is_killed() {
    let scratch = with_planted();
    for is_killed in [false, true] {
        let mut command = capture(&scratch, "-o t.flt -- ./planted wait");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let waiting = std::thread::spawn(|| lines.map(Result::unwrap).any(|line| line == "waiting"));
        eventually("the program's wait", || waiting.is_finished().then_some(()));
        assert!(waiting.join().unwrap());
        if is_killed {
            let tasks = std::fs::read_dir(format!("/proc/{}/task", child.id())).unwrap();
            let children: String =
                tasks.flat_map(|task| std::fs::read_to_string(task.unwrap().path().join("children"))).collect();
            let is_valgrind = |pid: &&str| {
                std::fs::read(format!("/proc/{pid}/cmdline")).unwrap().windows(7).any(|word| word == b"--tool=")
            };
            signal(children.split_whitespace().find(is_valgrind).unwrap().parse().unwrap(), Signal::KILL);
            failed(137, &ended(child));
        } else {
            // The program ignores the signal, and the trace does not wait for it.
            signal(child.id(), Signal::INT);
            eventually("a finished trace", || scratch.run("replay t.flt --strict").status.success().then_some(()));
            drop(child.stdin.take());
            assert!(failed(9, &ended(child)).contains("interrupted"));
        }
        assert_memory_is_the_dump(&scratch);
    }
}

#[test]
#[ignore = "needs valgrind"]
fn counts_agree_with_lackeys_and_a_range_is_exact() {
    let scratch = Scratch::new();
    scratch.write("in", (0..300).map(|line| format!("{}\n", line * 7919 % 1000)).collect::<String>());
    let mut lackey = Command::new("valgrind");
    lackey.args("--tool=lackey --trace-mem=yes --log-file=t.log sort in".split(' ')).current_dir(scratch.dir());
    let sorted = succeeded(&lackey.output().unwrap());
    assert_eq!(succeeded(&capture(&scratch, "-o t.flt -- sort in").output().unwrap()), sorted);
    let [theirs, ours] = ["t.log", "t.flt"].map(|name| scratch.json(&format!("inspect {name}")));
    for kind in ["fetches", "loads", "stores"] {
        let ratio = ours["records"][kind].as_f64().unwrap() / theirs["records"][kind].as_f64().unwrap();
        assert!((0.99..1.01).contains(&ratio), "{kind}: {ratio}");
    }

    // Values depend on the kernel's random bytes. Addresses do not, this early.
    assert_eq!(
        succeeded(&capture(&scratch, "--skip 5001 --take 1003 -o part.flt -- sort in").output().unwrap()),
        sorted
    );
    scratch.ok("convert t.flt --skip 5001 --take 1003 -o cut.flt");
    let [part, cut] = ["part.flt", "cut.flt"].map(|name| scratch.json(&format!("inspect {name}")));
    assert_eq!((&part["accesses"], &part["records"]), (&1003.into(), &cut["records"]));
    assert_eq!(mode(&scratch, "cut.flt"), 0o600);
}

#[test]
#[ignore = "needs valgrind"]
fn a_full_disk_keeps_whole_chunks_and_the_program_runs_on() {
    let scratch = Scratch::new();
    succeeded(&capture(&scratch, "-o t.flt -- true").output().unwrap());
    scratch.write("in", (0..20_000u64).map(|line| format!("{}\n", line * 2_654_435_761 % 100_003)).collect::<String>());
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -f 400; exec \"$0\" capture -o t.flt -- sort in", BINARY]);
    let output = limited.current_dir(scratch.dir()).env("XDG_CACHE_HOME", CACHE).output().unwrap();
    let message = failed(1, &output);
    assert_eq!(output.stdout.len(), read(&scratch, "in").len());
    let replayed: serde_json::Value = serde_json::from_slice(&scratch.run("replay t.flt --json").stdout).unwrap();
    assert_eq!(replayed["partial"], true);
    let accesses = faultline_account::text::count(replayed["accesses"].as_u64().unwrap());
    assert!(message.contains("too large") && message.contains(&format!("the first {accesses} accesses")), "{message}");
    assert!(message.contains("t.flt.old") && scratch.path("t.flt.old").exists());
}

#[test]
#[ignore = "needs valgrind"]
fn without_the_tool_it_says_what_to_install_and_uses_lackey() {
    let scratch = Scratch::new();
    let valgrind = succeeded(&Command::new("sh").args(["-c", "command -v valgrind"]).output().unwrap());
    scratch.write("valgrind", format!("#!/bin/sh\nexec {} \"$@\"\n", valgrind.trim()));
    std::fs::set_permissions(scratch.path("valgrind"), PermissionsExt::from_mode(0o755)).unwrap();
    symlink("/bin/sh", scratch.path("sh")).unwrap();
    let mut command = capture(&scratch, "--take 50k -o t.flt -- sh -c 'echo ran; exit 3'");
    let output = command.env("PATH", scratch.dir()).output().unwrap();
    let remarks = failed(3, &output);
    assert!(remarks.contains("pkg-config is not installed") && remarks.contains("Lackey"), "{remarks}");
    assert_eq!(output.stdout, b"ran\n");
    let replayed = scratch.json("replay t.flt --strict");
    assert_eq!((&replayed["accesses"], &replayed["values_made_up"]), (&50_000.into(), &true.into()));
}

#[test]
#[ignore = "needs valgrind"]
fn a_program_that_does_not_start_leaves_the_earlier_file() {
    let scratch = Scratch::new();
    scratch.write("t.flt", "earlier");
    assert!(failed(127, &capture(&scratch, "-o t.flt -- ./missing").output().unwrap()).contains("did not start"));
    assert_eq!(read(&scratch, "t.flt"), b"earlier");
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs valgrind"]
fn a_program_gets_what_it_asks_or_valgrinds_limit_is_named() {
    let scratch = with_program(include_str!("demanding.c"));
    let checked = "checked for changes";
    for (demand, status, remark) in [
        ("shared", 0, checked),
        ("private", 0, checked),
        ("protected", 0, checked),
        ("patch", 0, checked),
        ("threads", 0, ""),
        ("malloc", 0, ""),
        ("reserve", 1, "a mapping of 204800 MiB, because Valgrind"),
        ("brk", 1, "a brk, because Valgrind"),
    ] {
        let output = capture(&scratch, &format!("-o t.flt -- ./planted {demand}")).output().unwrap();
        let remarks = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{demand}: {remarks}");
        assert!(remarks.contains(remark) && remarks.contains("Valgrind says") != remark.is_empty(), "{remarks}");
    }
}

#[test]
fn a_trace_that_is_cut_off_is_partial_in_every_result_and_after_convert() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 100k --size 1M -o t.bin");
    scratch.ok("convert t.bin -o t.flt");
    let whole = read(&scratch, "t.flt");
    scratch.write("cut.flt", &whole[..whole.len() - 1]);
    assert!(scratch.fails(1, "convert cut.flt -o again.flt").contains("partial too"));
    let mut accesses = 0;
    for command in ["replay", "replay --repeat 2", "replay --backend map", "stat", "inspect"] {
        for name in ["cut.flt", "again.flt"] {
            let output = scratch.run(&format!("{command} --json {name}"));
            let found: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!((output.status.code(), &found["partial"]), (Some(1), &true.into()), "{command} {name}");
            accesses = found["accesses"].as_u64().unwrap();
            assert!((1..100_000).contains(&accesses));
        }
    }
    scratch.run("replay cut.flt --save cut.snap");
    assert!(scratch.fails(1, "convert cut.flt -o cut.bin").contains(&format!("--take {accesses}")));
    assert!(!scratch.path("cut.bin").exists() && !scratch.path("cut.snap").exists());
    for name in ["range.bin", "range.flt"] {
        scratch.ok(&format!("convert cut.flt --take {accesses} -o {name}"));
        assert_eq!(scratch.json(&format!("replay {name}"))["partial"], false);
    }
}

#[test]
fn capture_refuses_what_it_cannot_do_before_it_runs_anything() {
    let scratch = Scratch::new();
    scratch.write("program", "#!/bin/sh\n");
    assert!(scratch.fails(2, "capture -o program -- ./program").contains("is the input"));
    assert!(scratch.fails(2, "capture -o - -- true").contains("the program's own"));
    let without_valgrind = capture(&scratch, "-o t.flt -- true").env("PATH", scratch.dir()).output().unwrap();
    assert!(failed(1, &without_valgrind).contains("apt-get install valgrind"));
    assert!(!scratch.path("t.flt").exists());
}

#[test]
fn every_backend_and_command_gives_a_packed_trace_the_results_of_its_raw_form() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 100k --size 1M -o t.bin");
    scratch.ok("convert t.bin -o t.flt");
    scratch.ok("convert t.bin --packed -o named");
    assert_eq!(read(&scratch, "t.flt"), read(&scratch, "named"));
    for backend in ["fast", "fast --threads 1", "map", "last-page", "noop"] {
        let [raw, packed] =
            ["t.bin", "t.flt"].map(|name| scratch.json(&format!("replay {name} --digest --backend {backend}")));
        assert_eq!(packed["cpus"][0]["format"], "packed");
        for key in ["accesses", "stores", "load_checksum", "memory_digest", "values_made_up"] {
            assert!(raw.get(key).is_some() && raw[key] == packed[key], "{backend}: {key}");
        }
    }
    assert_eq!(scratch.json("inspect t.bin")["reuse_distances"], scratch.json("inspect t.flt")["reuse_distances"]);
    let [raw, packed] = ["t.bin", "t.flt"].map(|name| scratch.run(&format!("convert {name} --skip 70001 -o -")).stdout);
    assert!(raw.len() > 290_000 && raw == packed);
}

#[test]
fn an_interrupted_convert_keeps_what_it_has_converted() {
    let scratch = Scratch::new();
    let mut records = Vec::new();
    // More than a pipe and the reader's buffer hold, so some of it has been converted when the write returns.
    (0..400_000).for_each(|index| Access::load(index * 64, 8).encode(&mut records));
    for name in ["t.bin", "t.flt", "t.zst"] {
        let mut command = scratch.command(&format!("convert - -o {name}"));
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut input, sent) = (child.stdin.take().unwrap(), records.clone());
        let writer = std::thread::spawn(move || input.write_all(&sent).map(|()| input));
        eventually("the input to be taken", || writer.is_finished().then_some(()));
        signal(child.id(), Signal::INT);
        let message = failed(1, &ended(child));
        let kept = scratch.run(&format!("convert {name} --strict -o -")).stdout;
        let accesses = faultline_account::text::count(kept.len() as u64 / 10);
        assert!(!kept.is_empty() && records.starts_with(&kept));
        assert!(message.contains(&format!("interrupted; {name} keeps the {accesses} accesses")), "{message}");
    }
}
