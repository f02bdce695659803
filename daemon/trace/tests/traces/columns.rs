//! Traces in columns: inferred roles, headers, spreadsheets, and the formats that look alike.

use faultline_mapping::Mapper;
use faultline_trace::{Access, Columns, ReadOptions, Reader, Remedy, Values};
use proptest::prelude::{Just, ProptestConfig, Strategy, any, prop_assert, prop_assert_eq, proptest};
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use crate::common::{addresses, as_format, file_of, from_file, read, read_with, refused, says};

fn zeros() -> ReadOptions {
    ReadOptions { values: Values::Zero, ..ReadOptions::default() }
}

fn with_columns(list: &str) -> ReadOptions {
    ReadOptions { columns: Some(list.parse().unwrap()), ..zeros() }
}

/// The refusal of `text`, and the columns that it suggests.
#[track_caller]
fn refusal(text: &str) -> (String, Option<String>) {
    let error = Reader::open(file_of(text.as_bytes()), &zeros(), &Mapper::default()).err().expect(text);
    match error.remedy() {
        Some(Remedy::Columns(columns)) => (error.to_string(), Some(columns.to_string())),
        Some(Remedy::NameColumns) => (error.to_string(), None),
        _ => panic!("{text}: {error}"),
    }
}

/// Forty lines, each made of its number and a scrambled one.
fn lines(line: impl Fn(u64, u64) -> String) -> String {
    (0..40u64).map(|index| line(index, (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) + "\n").collect()
}

fn op(random: u64) -> &'static str {
    ["R", "W"][(random >> 9) as usize % 2]
}

/// What [`lines`] should read as, if they have [`op`] and `address`.
fn accesses(address: impl Fn(u64) -> u64) -> Vec<Access> {
    read_with(lines(|_, random| format!("{} {:#x}", op(random), address(random))), &zeros()).unwrap().accesses
}

#[test]
fn plain_roles_are_read_with_one_line_on_how() {
    let data = "ab".repeat(64);
    let nvmain = format!("NVMV1\n120 R 0x5a040 {data} {data} 0\n135 W 0x7b080 {data} {data} 1\n");
    for (text, columns) in [
        ("0 r 0x5a040\n1 w 0x7b080\n", "other,op,address"),
        ("14 R 0x5a040 0x400b1c\n0 W 0x7b080\n", "other,op,address,other"),
        (&nvmain, "other,op,address,other,other,other"),
        ("0:\tread\t0x5a040\n9: (8)\twrite\t0x7b080\t0x1122\n", "other,op,address,other"),
        ("l 0x5a040 3\ns 0x7b080 12\n", "op,address,other"),
        ("LOAD 5a040\nSTORE 7b080\n", "op,address"),
        ("readmem 5a040\nwritemem 7b080\n", "op,address"),
        ("DataRead 0x5a040\nstoreRequest 0x7b080\n", "op,address"),
        ("R 8 0x5a040\nW 8 0x7b080\n", "op,size,address"),
        ("R:8:5a040\nW:8:7b080\n", "op,size,address"),
        ("R 0x5a040,8\nW 0x7b080,8\n", "op,address,size"),
        ("\"1,200\",R,0x5a040\nabout 9,W,0x7b080\n", "other,op,address"),
        ("0x5a040,R\n0x7b080,W\n", "address,op"),
        (";R;0x5a040\n;W;0x7b080\n", "other,op,address"),
        ("7.25: cpu/mem-loads,ldlat=30/P: 5a040\n7.26: cpu/mem-stores/P: 7b080\n", "other,op,address"),
        ("PC,Type,Mem Addr\n0x400b1c,Read,0x5a040\n0x400b20,Write,0x7b080\n", "pc,op,address"),
        ("# addr is_write\n0x5a040 0\n0x7b080 1\n", "address,op"),
        ("note,op,address\n\"a, \"\"b\"\"\",R,0x5a040\n#N/A,W,0x7b080\n", "note,op,address"),
        ("note\top\taddress\n\tR\t0x5a040\ntwo words\tW\t0x7b080\n", "note,op,address"),
        ("`x`$(y),op,address\n1,R,0x5a040\n2,W,0x7b080\n", "x_y,op,address"),
    ] {
        let found = read_with(text, &zeros()).expect(text);
        assert_eq!(found.accesses, [Access::load(0x5a040, 8), Access::store(0x7b080, 8, 0)], "{text}");
        let [remark] = &found.remarks[..] else { panic!("{text}: {:?}", found.remarks) };
        assert_eq!(remark.split(';').next(), Some(&*format!("reading the columns as {columns}")), "{text}");
        let confirmed = read_with(text, &with_columns(columns)).unwrap();
        assert_eq!((confirmed.accesses, confirmed.remarks.len()), (found.accesses, 0), "{text}");
    }
}

#[test]
fn addresses_alone_are_loads_with_a_remark() {
    let found = read("    561fb8d39548\n    7f2374a0f110\n");
    assert_eq!(found.accesses, [Access::load(0x561f_b8d3_9548, 8), Access::load(0x7f23_74a0_f110, 8)]);
    assert!(found.remarks[0].contains("no operation is given"), "{:?}", found.remarks);
    assert!(read("0x5a040\n".repeat(40_000) + "0x7b080 W\n").accesses[40_000].value.is_some());
}

#[test]
fn unclear_roles_are_suggested_only_on_good_evidence() {
    let restarting_clock = lines(|index, random| format!("{:06} {} {random:#x}", index % 15 * 1000, random % 3));
    let data_before_code =
        lines(|_, random| format!("{:#x} {:#x} {}", random * 8, 0x40_0000 + random % 999, op(random)));
    for (text, columns) in [
        ("10 0 0x5a040\n25 1 0x7b080\n40 2 0x400b1c\n", "other,op,address"),
        ("# 0 7fffed80 3\n# 1 10010000 10\n# 0 10010060 3\n", ""),
        (&restarting_clock, "other,op,address"),
        (&data_before_code, "address,other,op"),
        ("0x400b1c R 0x5a040\n0x400b20 W 0x7b080\n", ""),
        ("561fb8d39548 ffffffff8187cfb8\n7f2374a0f110 ffffffff8187cfb8\n", ""),
        ("GET 0x5a040\nPUT 0x7b080\n", ""),
        ("op,vaddr,paddr\nR,0x5a040,0x1040\nW,0x7b080,0x2080\n", ""),
        ("R=0x5a040\nR=0x5a048\nR=0x5a050\nW=0x7b080\n", ""),
        (&lines(|_, random| format!("{} {:#x} {:#x}", op(random), 0x8000 + random % 999, random * 77)), ""),
    ] {
        assert_eq!(refusal(text).1.unwrap_or_default(), columns, "{text}");
    }
    for every in [2, 3] {
        let access =
            |index| if index % every == 0 { format!(", load, {:#x}", 0x9_0000 + index * 72) } else { String::new() };
        let (message, columns) =
            refusal(&lines(|index, _| format!("0, {:#x}, nop{}", 0x1_0000 + 4 * index, access(index))));
        assert!(columns.is_none() && message.contains(r#"2 "0x10000", 3 "nop", 4 "load", 5 "0x90000""#), "{message}");
    }
}

#[test]
fn an_address_is_told_from_an_instruction_s_by_its_place_and_its_alignment() {
    let text =
        lines(|index, random| format!("{index} {} {:#x} {:#x}", op(random), random * 8, 0x40_0000 + random % 999));
    assert_eq!(read_with(text, &zeros()).unwrap().accesses, accesses(|random| random * 8));
}

#[test]
fn a_core_and_an_address_are_not_dinero_in_silence() {
    for prefix in ["0x", ""] {
        let of_cores = |cores| lines(|_, random| format!("{} {prefix}{:x}", (random >> 9) % cores, random * 8));
        let (message, columns) = refusal(&of_cores(4));
        assert!(columns.is_none() && message.contains("column 1 may be a core"), "{message}");
        for cores in [2, 3] {
            assert!(read(of_cores(cores)).remarks[0].contains("may be a core"));
        }
    }
    let with_code = lines(|index, random| format!("2 {:x}\n{} {:x}", 0x40_a000 + 4 * index, random % 2, random * 4));
    assert_eq!((read(&with_code).format, read(&with_code).remarks.len()), ("dinero", 0));
}

#[test]
fn a_thread_s_number_is_no_size() {
    let threads = |index| [0, 4, 4, 4][(index as usize).min(3)];
    for text in [
        lines(|index, random| format!("{} 1 {} {random:#x}", threads(index), op(random))),
        lines(|_, random| format!("4 {} {random:#x}", op(random))),
        lines(|index, random| format!("{} {random:#x} {}", op(random), threads(index))),
    ] {
        assert_eq!(read_with(&text, &zeros()).unwrap().accesses, accesses(|random| random), "{text}");
    }
    for text in [
        lines(|_, random| format!("4 {} {:#x}", op(random), random * 8)),
        lines(|_, random| format!("{} {random:#x} 8", op(random))),
        lines(|_, random| format!("{} {random:#x} {}", op(random), 1 + random % 2)),
    ] {
        assert!(refusal(&text).0.contains("could be the size, or the number of a thread"), "{text}");
    }
}

#[test]
fn a_comment_changes_no_result() {
    for line in ["R 0x5a040", "0x5a040,W", "7 W 0x5a040 8", "1 5a040", "op,address\nW,0x5a040", " S 5a040,4"] {
        let plain = read(format!("{line}\n")).accesses;
        for comment in
            ["op, address", "address op", "size,address", "addr;op;size", "op|address", "op size addr pc", "1,2,3,4"]
        {
            for text in
                [format!("# {comment}\n{line}\n"), format!("{line}\n// {comment}\n"), format!("{line} # {comment}\n")]
            {
                assert_eq!(read(&text).accesses, plain, "{text}");
            }
        }
    }
    let named = read_with("# op, address\nW 0x5a040\n", &with_columns("op,address")).unwrap();
    assert_eq!(named.accesses, [Access::store(0x5a040, 8, 0)]);
    assert_eq!(read_with("op, address\nW 0x5a040\n", &zeros()).unwrap().accesses, named.accesses);
    assert!(read("# op addr size\nR 0x5a040 3\n").remarks[1].contains("a comment seems to name the columns"));
}

#[test]
fn a_comment_names_the_columns_of_a_trace_that_would_be_refused() {
    let text =
        lines(|index, random| format!("9 {:#x} {random:#x} {} f{}", 0x40_0000 + index * 5, index % 3, index % 2));
    assert_eq!(refusal(&format!("# the address of each load\n{text}")).1, None);
    let found = read(format!("# TID, IP, ADDR, LOCAL WEIGHT, SYMBOL\n{text}"));
    assert_eq!(addresses(&found), accesses(|random| random).iter().map(|access| access.address).collect::<Vec<_>>());
}

#[test]
fn cells_are_found_by_their_keys() {
    for text in [
        lines(|index, random| format!("{} tid=0 ip={:#x} ea={random:#x}", op(random), 0x40_0000 + 4 * index)),
        lines(|index, random| format!("cycle={index}, addr={random:#x}, size=8, type={}", op(random))),
        lines(|index, random| {
            format!("{} {}addr={random:#x}", op(random), if index == 30 { "pc=0x4000 " } else { "" })
        }),
    ] {
        assert_eq!(read_with(&text, &zeros()).unwrap().accesses, accesses(|random| random), "{text}");
    }
    refused("R ea=0x1000\nW ea=0x2000\nW ip=0x3000\n", &["line 3:", "address"]);
}

#[test]
fn a_spreadsheet_reads_like_the_clean_file_or_names_the_line() {
    let clean = "op,address,size\nR,72192,4\nW,139440,8\n";
    let expected = [Access::load(72192, 4), Access::store(139_440, 8, 0)];
    for text in [
        clean.to_owned(),
        clean.replace(',', ";"),
        clean.replace(',', "\t"),
        clean.replace(',', ", "),
        clean.replace('\n', ",\r\n") + ",,,\r\n",
        format!("\u{feff}sep=,\n{clean}op,address,size\n"),
        format!("Report 2019,,\n,,\n{clean}"),
        "\"size\",\"address\",\"op\"\n\"4\",\"72192\",\"R\"\n\"8\",\"139440\",\"W\"".to_owned(),
        "OP,Address,Size\nR,7.2192E+04,4.0\nW,139440.0,8.0\n".to_owned(),
    ] {
        assert_eq!(read_with(&text, &zeros()).expect(&text).accesses, expected, "{text}");
    }
    for cell in ["\"139,440\"", "139,440", "139.440", "139\u{a0}440", "1.39E+05", "#N/A", "", "about 139440", "１39440"]
    {
        refused(clean.replace("139440", cell), &["line 3:"]);
    }
    refused("op,address\n", &["no accesses", "header"]);
}

#[test]
fn a_value_column_gives_stores_their_bytes() {
    let found =
        read("op,address,size,value\nW,0x1000,2,0xbeef\nW,0x1002,2,-2\nR,0x1000,4,\nW,0x2000,16,0x20000000000000001\n");
    let store = Access::store;
    let expected = [
        store(0x1000, 2, 0xbeef),
        store(0x1002, 2, 0xfffe),
        Access::load(0x1000, 4),
        store(0x2000, 8, 1),
        store(0x2008, 8, 2),
    ];
    assert_eq!(found.accesses, expected);
    refused("op,address,size,value\nW,0x1000,1,0xbeef\n", &["line 2:", "fits the size"]);
}

#[test]
fn a_list_of_columns_needs_one_address() {
    for (list, problem) in [("op,addr", "named address"), ("op,address,OP", "only one"), (&",".repeat(300), "at most")]
    {
        assert!(list.parse::<Columns>().unwrap_err().contains(problem), "{list}");
    }
    says(
        read_with("r 10\n", &ReadOptions { format: as_format("rw").format, ..with_columns("address") }),
        &["`columns`"],
    );
}

#[test]
fn sizes_that_look_decimal_are_not_read_as_dinero_s() {
    assert_eq!(read("R 0x10000 16\nW 0x20000 32\nR 0x30000 8\n").accesses.len(), 7);
    let found = read("r 1a000 10\nw 2a000 20\n");
    assert!(found.accesses.len() == 6 && found.remarks[0].contains("hexadecimal size"), "{:?}", found.remarks);
}

#[test]
fn ramulator_s_dialects_are_told_apart() {
    let words = ReadOptions { size: Some(8), ..zeros() };
    let expected = [Access::load(81920, 8), Access::store(20_734_016, 8, 0), Access::load(81984, 8)];
    for text in ["3 81920 R\n9 20734016 W\n0 81984\n", "0x14000\n0x13c6040 W\n0x14040\n", "3 81920 20734016\n0 81984\n"]
    {
        let found = read_with(text, &words).unwrap();
        assert_eq!((found.format, &found.accesses[..]), ("ramulator", &expected[..]), "{text}");
    }
    for options in [zeros(), as_format("ramulator")] {
        says(read_with("R 0,0,2,1,1000,0\nW 0,1,1,1,1001,8\n", &options), &["DRAM coordinates"]);
    }
    assert!(read("0041f7a4 R\n13f5e2c0 W\n").remarks[0].contains("64 bytes"));
}

#[test]
fn a_named_format_that_drops_a_column_says_so() {
    let found = read_with("R 4 0x7ffd1000\nW 8 0x7ffd2008\n", &as_format("rw")).unwrap();
    assert_eq!(addresses(&found), [4, 8]);
    assert!(found.remarks[0].contains("page 0") && found.remarks[1].contains("2 of 2 records"), "{:?}", found.remarks);
    let late = read("r 7b034dd4\n".repeat(30_000) + "r 8 7b034dd4\n");
    assert!(late.remarks[0].contains("1 of 30001 records; the first is line 30001"), "{:?}", late.remarks);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Op,
    Address,
    Size,
    Cycle,
    Gap,
    Core,
    Pc,
    Word,
}

/// Each record's operation, address and size, and a random number for the other columns.
type Records = Vec<(bool, u64, u8, u64)>;

fn layouts() -> impl Strategy<Value = Vec<Field>> {
    let optional = subsequence(vec![Field::Size, Field::Cycle, Field::Gap, Field::Core, Field::Pc, Field::Word], 0..=4);
    optional.prop_flat_map(|optional| Just([vec![Field::Op, Field::Address], optional].concat()).prop_shuffle())
}

fn records() -> impl Strategy<Value = Records> {
    let address = (0x1_0000u64..1 << 44).prop_map(|address| address & !7);
    proptest::collection::vec((any::<bool>(), address, select(&[1u8, 2, 4, 8][..]), any::<u64>()), 3..40)
}

fn table(layout: &[Field], records: &Records, ops: [&str; 2], style: usize, separator: &str) -> String {
    let spell = |address: u64| [format!("{address:#x}"), format!("{address:x}"), address.to_string()][style].clone();
    let line = |(index, &(stores, address, size, random)): (usize, &(bool, u64, u8, u64))| {
        let cell = |field: &Field| match field {
            Field::Op => ops[usize::from(stores)].to_owned(),
            Field::Address => spell(address),
            Field::Size => size.to_string(),
            Field::Cycle => (5000 * index as u64 + random % 5000).to_string(),
            Field::Gap => (random % 300).to_string(),
            Field::Core => (random >> 62).to_string(),
            Field::Pc => spell(0x40_0000 + random % 0x9000),
            Field::Word => ["hit", "miss"][(random >> 20) as usize % 2].to_owned(),
        };
        layout.iter().map(cell).collect::<Vec<_>>().join(separator) + "\n"
    };
    records.iter().enumerate().map(line).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn shuffled_and_added_columns_give_the_right_accesses_or_a_message(
        layout in layouts(),
        records in records(),
        ops in select(&[["R", "W"], ["l", "s"], ["READ", "WRITE"], ["LD", "ST"], ["0", "1"]][..]),
        style in 0..3usize,
        separator in select(&[" ", "\t", ",", ";"][..]),
    ) {
        // No record is longer than 8 bytes, so each is one access whatever the format's convention.
        let options = ReadOptions { size: Some(1), ..zeros() };
        let text = table(&layout, &records, ops, style, separator);
        let access = |&(stores, address, size, _): &(bool, u64, u8, u64)| {
            let width = if layout.contains(&Field::Size) { size } else { 1 };
            if stores { Access::store(address, width, 0) } else { Access::load(address, width) }
        };
        let expected: Vec<Access> = records.iter().map(access).collect();
        if let Ok(found) = from_file(text.as_bytes(), &options) {
            prop_assert!(found.accesses == expected || !found.remarks.is_empty(), "as {}:\n{text}", found.format);
        }

        let names: Vec<String> = layout.iter().map(|field| format!("{field:?}")).collect();
        let options = ReadOptions { radix: Some([16, 16, 10][style]), ..options };
        let headed = from_file(format!("{}\n{text}", names.join(separator)).as_bytes(), &options);
        prop_assert_eq!(headed.map(|found| found.accesses), Ok(expected.clone()), "{}", text);
        let given = from_file(text.as_bytes(), &ReadOptions { columns: names.join(",").parse().ok(), ..options });
        prop_assert_eq!(given.map(|found| found.accesses), Ok(expected), "{}", text);
    }
}
