//! The names of code: never one that did not run, however its files are kept or changed.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use super::shell;
use crate::common::{Scratch, eventually, succeeded};

const CC: &str = "gcc -O2 -g -pthread loop.c";

fn with_loop(script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("loop.c", include_str!("../../programs/names/loop.c"));
    shell(&scratch, script);
    scratch
}

/// The folded stacks of `command`.
fn stacks(scratch: &Scratch, command: &str) -> String {
    scratch.ok(&format!("record -- {command}"));
    scratch.ok("report --export folded")
}

#[track_caller]
fn assert_ran(stacks: &str, name: &str) {
    assert!(stacks.contains(&format!("{name}_outer;{name}_inner_[i] ")) && !stacks.contains("wrong_"), "{stacks}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_names_outlast_a_rewrite_or_an_unlink() {
    for build_id in ["sha1", "none"] {
        let cc = format!("{CC} -Wl,--build-id={build_id}");
        let scratch = with_loop(&format!(
            "{cc} -DNAME=one -o one; {cc} -DNAME=two -o two; {cc} -DNAME=plugin -shared -fPIC -o p.so"
        ));
        let both = stacks(&scratch, "sh -c 'cp one run; ./run 200; cp two run; ./run 200; : > run; ./one 200 ./p.so'");
        ["one", "two", "plugin"].into_iter().for_each(|name| assert_ran(&both, name));

        // These end before they are looked at, and other code is then in their place.
        shell(&scratch, &format!("{cc} -DNAME=wrong -o wrong"));
        let brief =
            stacks(&scratch, "sh -c 'for i in $(seq 20); do cp one run; ./run 8; cp wrong run; sleep 0.01; done'");
        assert!(!brief.contains("wrong_"), "{brief}");
    }
}

#[test]
#[ignore = "needs eBPF privilege, and root for chroot"]
fn kernel_names_come_from_the_root_of_the_process() {
    let scratch = with_loop(&format!(
        "mkdir -p root$PWD; {CC} -DSTATIC -static -DNAME=wrong -o run; {CC} -DSTATIC -static -DNAME=inside -o root$PWD/run
         cd root$PWD; objcopy --only-keep-debug run run.debug; strip run; objcopy --add-gnu-debuglink=run.debug run"
    ));
    let runs = "sh -c 'for ms in 3 3 3 200 3 3; do chroot root $PWD/run $ms; done'";
    assert_ran(&stacks(&scratch, runs), "inside");
}

#[test]
#[ignore = "needs eBPF privilege and dwz"]
fn kernel_names_come_from_split_debug_files_that_belong() {
    let scratch = with_loop(&format!(
        "{CC} -DNAME=loose -gsplit-dwarf -o loose
         {CC} -DNAME=packed -gsplit-dwarf -gdwarf-4 -o packed; dwp -e packed -o packed.dwp; rm packed*.dwo
         mkdir bin; {CC} -DNAME=shared -o bin/a; cp bin/a bin/b; (cd bin; dwz -m ../common.dwz -r a b)
         for name in linked stale wrong; do
             {CC} -DNAME=$name -Wl,--build-id=none -o $name; objcopy --only-keep-debug $name $name.debug
             strip $name; objcopy --add-gnu-debuglink=$name.debug $name
         done
         mv wrong.debug stale.debug"
    ));
    let all = stacks(&scratch, "sh -c './loose 100; ./packed 100; bin/a 100; ./linked 100; ./stale 100'");
    ["loose", "packed", "shared", "linked"].into_iter().for_each(|name| assert_ran(&all, name));
    assert!(all.contains("[stale]"), "{all}");
}

#[test]
#[ignore = "needs eBPF privilege and debuginfod-find"]
fn kernel_names_come_from_debuginfod_where_it_is_set_up() {
    let scratch = with_loop(&format!("{CC} -DNAME=served -o whole; strip -o run whole"));
    let build_id = shell(&scratch, "readelf -n run | sed -n 's/.*Build ID: //p'");
    let (server, file) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::fs::read(scratch.path("whole")).unwrap());
    let url = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let is_ours = head[0].contains(&format!("/buildid/{}/debuginfo", build_id.trim()));
            let (status, body) = if is_ours { (200, &file[..]) } else { (404, &[][..]) };
            let answer = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            let _ = client.write_all(&[answer.as_bytes(), body].concat());
        }
    });
    assert!(!stacks(&scratch, "./run 100").contains("served_"));
    let mut record = scratch.command("record -- ./run 100");
    record.env("DEBUGINFOD_URLS", url).env("DEBUGINFOD_CACHE_PATH", scratch.path("cache")).env("no_proxy", "*");
    succeeded(&record.output().unwrap());
    assert_ran(&scratch.ok("report --export folded"), "served");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_names_need_no_main_thread_and_no_utf8_path() {
    let scratch = with_loop(&format!("{CC} -DNAME=left -o \"$(printf 'run\\377')\""));
    let mut program = Command::new("sh");
    program.args(["-c", "exec ./run* 200 leave"]).current_dir(scratch.dir()).stdin(Stdio::piped());
    let mut program = program.spawn().unwrap();
    let stat = format!("/proc/{}/stat", program.id());
    eventually("the main thread's exit", || {
        String::from_utf8_lossy(&std::fs::read(&stat).ok()?).contains(") Z").then_some(())
    });
    let mut record = scratch.command(&format!("record -p {}", program.id())).spawn().unwrap();
    eventually("the recording", || scratch.path("faultline.rec").exists().then_some(()));
    // This closes its standard input first.
    program.wait().unwrap();
    assert!(eventually("the recorder's end", || record.try_wait().unwrap()).success());
    assert_ran(&scratch.ok("report --export folded"), "left");
}

#[test]
#[ignore = "needs eBPF privilege, and root for a container"]
fn kernel_names_generated_code_from_a_map_that_a_container_writes_at_exit() {
    let scratch = Scratch::new();
    scratch.write("jit.c", include_str!("../../programs/names/jit.c"));
    shell(&scratch, "mkdir -p root/tmp; gcc -O1 -fno-stack-protector -static jit.c -o root/jit");
    let contained = "unshare --pid --fork chroot root /jit";
    assert!(stacks(&scratch, &format!("{contained} made_late")).contains("made_late "));
    let advice = "generated code has no names; to get them, have the runtime write /tmp/perf-PID.map";
    assert!(!scratch.ok("report --json").contains(advice));

    // The same process id again, with the first run's map still there.
    let unnamed = stacks(&scratch, contained);
    assert!(unnamed.contains("[generated code] ") && !unnamed.contains("made_late"), "{unnamed}");
    assert!(scratch.ok("report --json").contains(advice));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_names_keep_the_copies_of_a_generic_function_apart() {
    let scratch = Scratch::new();
    scratch.write("generic.rs", include_str!("../../programs/names/generic.rs"));
    for (debug_info, copies) in [
        ("limited", ["work<u8>", "work<u64>"]),
        ("line-tables-only", ["work<u8>", "work<u64>"]),
        ("none", ["work<"; 2]),
    ] {
        shell(&scratch, &format!("rustc -O -C debuginfo={debug_info} generic.rs"));
        scratch.ok("record -- ./generic");
        let report = scratch.json("report");
        let hottest = [0, 1].map(|rank| report["functions"][rank]["function"].as_str().unwrap().replace("::<", "<"));
        let is_there = |copy: &&str| hottest.iter().any(|name| name.starts_with(&format!("generic::{copy}")));
        assert!(copies.iter().all(is_there) && hottest.iter().all(|name| name.contains("work<")), "{hottest:?}");
        assert_ne!(hottest[0], hottest[1]);
    }
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_names_hold_few_descriptors_however_many_binaries_run() {
    let scratch = with_loop(&format!("{CC} -DNAME=last -o last; for i in $(seq 400); do cp /bin/sleep sleep$i; done"));
    let runs = "for i in $(seq 400); do ./sleep$i 0; done; ./last 100; ls /proc/$PPID/fd | wc -l > descriptors";
    assert_ran(&stacks(&scratch, &format!("sh -c '{runs}'")), "last");
    let descriptors: u32 = std::fs::read_to_string(scratch.path("descriptors")).unwrap().trim().parse().unwrap();
    assert!(descriptors < 300, "{descriptors}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_names_assembly_that_has_no_type_or_size() {
    let scratch = Scratch::new();
    scratch.write("spin.c", "void spin(void) { for (volatile int turn = 0; turn < 50000000; turn++) {} }");
    scratch.write("main.c", "void spin(void); int main(void) { spin(); return 0; }");
    shell(&scratch, "gcc -O1 -S spin.c; sed -i '/\\.type/d; /\\.size/d' spin.s; gcc -O1 main.c spin.s -o run");
    assert!(stacks(&scratch, "./run").contains("main;spin "));
}
