//! The quick readers against the tolerant ones.

use std::sync::Arc;

use super::columns::Survey;
use super::{Layout, TABLE};
use crate::ReadOptions;
use crate::decode::Sink;
use crate::decode::text::{Fields, Line, Sample, Syntax, classify};

fn dialect(name: &str, index: usize) -> Arc<dyn Syntax> {
    match TABLE.iter().filter(|entry| entry.0.name() == name).nth(index).unwrap().1 {
        Layout::Text(syntax) => syntax(),
        Layout::Known(known) => Arc::new((known.table)()),
        _ => panic!("{name} has no syntax"),
    }
}

/// Whether the quick reader takes `line`. If it does, the tolerant one must make just the same of it.
fn is_quick(syntax: &dyn Syntax, radix: u32, line: &[u8], part: &mut Sink) -> bool {
    let [mut quick, mut tolerant] = [(); 2].map(|()| Sink::new(&ReadOptions::default()));
    let (bytes, lines) = syntax.quick(&[line, b"\n", &[b'#'; 200]].concat(), radix, part);
    quick.absorb(part);
    for line in line.split(|&byte| byte == b'\n').take(lines as usize) {
        let mut fields = Fields::new(line.strip_suffix(b"\r").unwrap_or(line), radix);
        let found = classify(syntax, &mut fields, &mut tolerant);
        assert!(found == Ok(Line::Record) && fields.at_end(), "{}: {found:?}", line.escape_ascii());
    }
    assert!(quick.bytes() == tolerant.bytes() && quick.remarks().eq(tolerant.remarks()), "{}", line.escape_ascii());
    bytes > 0
}

#[test]
fn each_quick_reader_agrees_with_the_tolerant_one_on_any_change_of_a_byte() {
    let table = |list: &str, line: &'static str| -> (Arc<dyn Syntax>, u32, &str) {
        (Arc::new(Survey::of(Sample { bytes: line.as_bytes(), whole: true }).table(&list.parse().unwrap())), 16, line)
    };
    let part = &mut Sink::new(&ReadOptions::default()).part();
    for (syntax, radix, line) in [
        (dialect("lackey", 0), 16, " M 09afAF305,16"),
        (dialect("lackey", 0), 16, "I  fffffffffffffef0,7"),
        (dialect("lackey", 0), 16, "I  0400d7d4,3"),
        (dialect("pinatrace", 0), 16, "0x40: W  0x7a0  2   0xbeef"),
        (dialect("spike", 0), 16, "core 0: 3 0x80 (0x6118) x5  0x1 mem 0x20"),
        (dialect("spike", 0), 16, "core 0: 3 0x80 (0xa023) mem 0x20 0x0107"),
        (dialect("spike", 0), 16, "core 0: 3 0x80 (0x00100513) x10 0x1"),
        (dialect("dinero", 0), 16, "1 1000c0de"),
        (dialect("dinero", 1), 16, " w 1000c0de 1a "),
        (dialect("dramsim3", 0), 16, "0x3A0017C0 WRITE  12"),
        (dialect("ramulator", 0), 16, "0x3A0017C0 W"),
        (dialect("ramulator", 2), 10, "27 1407350112009984 8192"),
        table("cycle,op,address,size,value,note", "7:\tstore 0x1a00 2 513 x"),
        table("gap,op,address", "12 Store 1a00"),
        table("id,op,address,size", "a1,Read, 0x1a00,4"),
        table("op,address,size", "W 0x1a00,4"),
    ] {
        assert!(is_quick(&*syntax, radix, line.as_bytes(), part), "{line}");
        for (place, byte) in (0..line.len()).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
            let mut changed = line.as_bytes().to_vec();
            changed[place] = byte;
            is_quick(&*syntax, radix, &changed, part);
        }
    }
}
