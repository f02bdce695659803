//! The text formats, and what their readers tolerate, skip and refuse.

use faultline_trace::generate::{Encoding, Shape};
use faultline_trace::{Access, MAX_LINE, ReadOptions, Values};

use crate::common::{addresses, as_format, fixture, read, read_with, refused, says, workload};

/// Each fixture with its format, and lines that look like its records but are broken.
const SAMPLES: [(&str, &str, &[&str]); 11] = [
    (
        "lackey.log",
        "lackey",
        &[" L zz,4", " S 1000", " L 1000,", " L 10,1a", "X 1000,4", " L", " L 10000000000000000,1"],
    ),
    ("pinatrace.out", "pinatrace", &["0x40: R", "0x40: R 0xzz", "0x40: X 0x10", "0x4g: R 0x10", "0x40:"]),
    ("pinatrace-values.out", "pinatrace", &["0x40: W 0x10 99999999 0"]),
    ("dinero.din", "dinero", &["0 xyz", "9 1a00", "1", "2 40g0"]),
    ("dinero-extended.din", "dinero", &["r 1a00", "r 1a00 zz", "x 1a00 4"]),
    ("rw.txt", "rw", &["r", "w 12zz", "r zzzz", "x 1a00", "r -4", "r 1.5E+10"]),
    ("dramsim3.trace", "dramsim3", &["0x10 READ", "0xzz READ 4", "0x10 FROB 4", "0x10 READ soon"]),
    ("ramulator-memory.trace", "ramulator", &["0x10 X", "0xzz R"]),
    ("ramulator-load-store.trace", "ramulator", &["LD", "ST 0xzz", "XX 64"]),
    ("ramulator-cpu.trace", "ramulator", &["30", "30 12x4", "30 64 12x4"]),
    (
        "spike.log",
        "spike",
        &["core 0: 3 0x80", "core 0: 3 0x80 (0x6118) mem", "core 0: 3 0x80 (0x6118) mem 0x10 0x123"],
    ),
];

fn text_of(name: &str) -> String {
    String::from_utf8(fixture(name)).unwrap()
}

fn strict() -> ReadOptions {
    ReadOptions { strict: true, ..ReadOptions::default() }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    for (name, format, _) in SAMPLES {
        let (text, clean) = (text_of(name), read(fixture(name)));
        assert_eq!(clean.format, format);
        let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect();
        let mut variants: Vec<Vec<u8>> = vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
        let respelt = [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            format!("\u{feff}{text}"),
            text.to_uppercase(),
            text.to_lowercase(),
            text.replace(' ', "\t"),
            text.replace(' ', "   "),
            text.replace('\n', " \n\n  "),
            text.replace('\n', "\n# note\n// note\n"),
            format!("==== run 2 ====\n{text}"),
            text.trim_end().to_owned(),
            text.replace('\n', "\x1b[0m\n\x1b[1;32m"),
        ];
        variants.extend(respelt.map(String::into_bytes));
        // There, 0x is what tells the two bases apart.
        if name != "ramulator-load-store.trace" {
            variants.push(text.replace("0x", "").into_bytes());
        }
        for variant in variants {
            assert_eq!(read_with(&variant, &strict()).as_ref(), Ok(&clean), "{}", variant.escape_ascii());
        }
    }
}

#[test]
fn foreign_lines_are_skipped_and_mentioned_unless_strict() {
    for (name, format, _) in SAMPLES {
        let noisy = format!(
            "I am the program, \x1b[1mhel\0lo, and here is what I have to say\n{}12 tests passed in all\nadd: 3 more\n",
            text_of(name)
        );
        let found = read(&noisy);
        assert_eq!(found.accesses, read(fixture(name)).accesses, "{name}");
        let expected =
            format!("skipped 3 lines that are not {format} records; the first is line 1: \"I am the program, \\x1b");
        assert!(found.remarks.iter().any(|remark| remark.starts_with(&expected)), "{:?}", found.remarks);
        says(read_with(&noisy, &strict()), &["line 1:", "not a record"]);
    }
}

#[test]
fn text_after_the_last_field_is_ignored_and_mentioned_unless_it_is_a_comment() {
    for (name, ..) in SAMPLES {
        for (tail, mentions) in [(" # why 12\n", 0), (" ?\n", 0), ("\tsome words\n", 1)] {
            let annotated = text_of(name).replace('\n', tail);
            let found = read(&annotated);
            assert_eq!(found.accesses, read(fixture(name)).accesses, "{annotated}");
            let remarks = found.remarks.iter().filter(|remark| remark.starts_with("ignored what follows"));
            assert_eq!(remarks.count(), mentions, "{annotated}");
            says(read_with(&annotated, &strict()), &["after the last field"]);
        }
    }
}

#[test]
fn a_broken_record_is_an_error_with_its_line() {
    for (name, format, broken) in SAMPLES {
        let text = text_of(name);
        let place = format!("line {}:", text.lines().count() + 1);
        for line in broken {
            for ending in ["\n", "\r\n", "\r"] {
                refused(format!("{text}{line}\n{text}").replace('\n', ending), &[&place, format, line]);
            }
        }
    }
    refused(" L zz,4", &["line 1:"]);
    refused([workload(Shape::Exec, 50_000, Encoding::Lackey), b" L 1000,x\n".to_vec()].concat(), &["line 50001:"]);
}

#[test]
fn limits_are_enforced() {
    refused(" L 10,4\n L 10,65537\n", &["line 2:", "limit of 65536"]);
    refused(" L 10,4\n S ffffffffffffffff,2\n".to_owned() + &" L 10,4\n".repeat(9), &["line 2:", "2^64"]);
    assert_eq!(read(" M 0,65536\n L ffffffffffffffff,1\n L 5,0\n").accesses.len(), 2 * 8192 + 1);
    for ending in ["", "\n"] {
        refused(format!(" L 10,4\n L 10,4 {}{ending}", "x".repeat(10 * MAX_LINE)), &["line 2:", "longer than"]);
    }
    assert_eq!(read(format!(" L 10,4{}\n", " ".repeat(MAX_LINE - 7))).accesses.len(), 1);
}

#[test]
fn a_log_without_accesses_says_how_to_get_them() {
    refused("==9== Lackey, an example Valgrind tool\nhello\n==9== Exit code: 0\n", &["no accesses", "--trace-mem=yes"]);
    refused("core   0: 0x00001000 (0x00000297) auipc   t0, 0x0\n", &["no accesses", "--log-commits"]);
    refused("#\n# a header\n#eof\n", &["no accesses"]);
    says(read_with(fixture("rw.txt"), &as_format("pinatrace")), &["no accesses"]);
}

#[test]
fn records_are_cut_from_the_low_end_and_stores_get_values() {
    let log = "I  1001,7\n M 2000,9\n";
    let zeros = ReadOptions { values: Values::Zero, ..ReadOptions::default() };
    let (load, store) = (Access::load, Access::store);
    let fetches = [load(0x1001, 4), load(0x1005, 2), load(0x1007, 1)];
    let data = [load(0x2000, 8), load(0x2008, 1), store(0x2000, 8, 0), store(0x2008, 1, 0)];
    assert_eq!(read_with(log, &zeros).unwrap().accesses, [&fetches[..], &data].concat());
    assert_eq!(read_with(log, &ReadOptions { skip_fetches: true, ..zeros.clone() }).unwrap().accesses, data);
    // SplitMix64's first output from seed 1. A dropped fetch takes no position.
    let skipping = ReadOptions { skip_fetches: true, ..ReadOptions::default() };
    assert_eq!(read_with("I  0,1\n S 0,8\n", &skipping).unwrap().accesses, [store(0, 8, 0x910a_2dec_8902_5cc1)]);
    assert_eq!(read_with("0x1: W 0xa0 2 0xbeef\n", &zeros).unwrap().accesses, [store(0xa0, 2, 0xbeef)]);
}

#[test]
fn size_replaces_a_convention_but_not_a_stated_size() {
    let options = ReadOptions { size: Some(2), ..ReadOptions::default() };
    for (line, address, width) in
        [("r 1a03", 0x1a03, 2), ("0x1a00 R", 0x1a00, 2), ("0 1a03", 0x1a02, 2), (" L 1a03,4", 0x1a03, 4)]
    {
        assert_eq!(read_with(line, &options).unwrap().accesses, [Access::load(address, width)]);
    }
}

#[test]
fn an_unclear_base_is_guessed_aloud_and_radix_settles_it() {
    let decimal = "r 2063814100\nw 14667688\nr 1111157692\n";
    for (text, first, guess) in [(decimal, 2_063_814_100, "as decimal"), ("r 1000\nw 1010\n", 0x1000, "as hexadecimal")]
    {
        let found = read(text);
        assert_eq!(addresses(&found)[0], first);
        assert!(found.remarks[0].contains(guess), "{:?}", found.remarks);
    }
    let found = read_with(decimal, &ReadOptions { radix: Some(16), ..ReadOptions::default() }).unwrap();
    assert_eq!((addresses(&found)[0], found.remarks.len()), (0x20_6381_4100, 0));
    refused(decimal.repeat(1000) + "r 12ab\n", &["line 3001:", "a decimal address"]);
    assert_eq!(addresses(&read("LD 100\nST 1c0\n"))[0], 0x100);
}

#[test]
fn an_ambiguous_format_is_mentioned_and_format_settles_it() {
    let text = "0 4096\n1 8192\n";
    assert!(read(text).remarks[0].contains("dinero or ramulator"));
    let found = read_with(text, &as_format("ramulator")).unwrap();
    assert_eq!((addresses(&found)[0], found.remarks.len()), (4096, 0));
    assert_eq!(read_with("r 1a00 10\n", &as_format("rw")).unwrap().accesses.len(), 1);
    assert_eq!(read("r 1a00 10\n").accesses.len(), 2);
}

#[test]
fn a_spike_load_takes_its_size_from_the_instruction() {
    for (pc, instruction, bytes) in [
        ("0x80000000", "0x00050583", 1),     // lb
        ("0x80000000", "0x00052587", 4),     // flw
        ("0x80000000", "0x00054587", 16),    // flq
        ("0x80000000", "0x6118", 4),         // c.flw
        ("0x0000000080000000", "0x6118", 8), // c.ld
        ("0x80000000", "0x4502", 4),         // c.lwsp
        ("0x80000000", "0x8508", 2),         // c.lhu
        ("0x80000000", "0x100535af", 8),     // lr.d
        ("0x80000000", "0x02055087", 2),     // vle16.v
        ("0x80000000", "0x06250087", 4),     // vluxei8.v, with 32-bit elements
    ] {
        let found = read(format!("core   0: 3 {pc} ({instruction}) e32 m1 l1 x11 0x0 mem 0x2000\n"));
        assert_eq!(found.accesses[1..].iter().map(|access| access.width).sum::<u8>(), bytes, "{instruction}");
    }
}

#[test]
fn an_old_spike_log_says_that_it_lacks_addresses() {
    let found =
        read("3 0x80000040 (0x00052583) x11 0x7\n3 0x80000044 (0x00004502) x10 0x9\n3 0x80000046 (0x00b52023)\n");
    assert_eq!(addresses(&found), [0x8000_0040, 0x8000_0044, 0x8000_0046]);
    assert!(found.remarks[0].starts_with("2 loads and 1 store have no address"), "{:?}", found.remarks);
}

#[test]
fn spike_s_prompt_is_passed_over() {
    assert_eq!(addresses(&read("(spike) core   0: 3 0x2000 (0x00100513) x10 0x1\n(spike) \n")), [0x2000]);
    refused("(spike) core   0: 0x2000 (0x00100513) li      a0, 1\n(spike) \n", &["--log-commits"]);
}

#[test]
fn an_unfinished_last_line_is_dropped_with_a_warning_unless_strict() {
    for line in [
        " S 1ffeffe000,8",
        "w 7b034dd4",
        "0x4005b6: W 0x7ffc0398",
        "14 W 0x2b6d1040",
        "W,0x2b6d1040,8",
        "0x2000d5c0 WRITE 7",
    ] {
        let whole = format!("{line}\n").repeat(20);
        let expected = read(&whole).accesses;
        for length in 2..line.len() {
            let cut = format!("{whole}{}", &line[..length]);
            let found = read(&cut);
            assert_eq!(found.accesses, expected, "{cut}");
            assert!(found.remarks.last().unwrap().contains("unfinished last line, line 21"), "{:?}", found.remarks);
            says(read_with(&cut, &strict()), &["line 21:"]);
        }
    }
    let found = read(" L 1000,16\n L 1000,8\n".repeat(10) + " L 2000,1");
    assert!(found.accesses.last() == Some(&Access::load(0x2000, 1)) && found.remarks[0].contains("no line end"));
}

#[test]
fn a_refusal_quotes_the_first_line_that_is_no_comment() {
    refused("# settings\n\nname = value\n", &["not a trace", "starts \"name = value\""]);
    for text in ["", " \n\n"] {
        assert!(read(text).remarks[0].contains("is empty"));
    }
}
