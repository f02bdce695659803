//! Counts the loads and stores of a trace of any format, or of a generated one:
//! `cargo run -p faultline-trace --example count [TRACE]`.

use std::fs::File;
use std::io::Seek;

use faultline_trace::generate::{Encoding, Shape, Workload};
use faultline_trace::{Mapper, ReadOptions, Reader};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = match std::env::args_os().nth(1) {
        Some(path) => File::open(path)?,
        None => {
            let mut file = tempfile::tempfile()?;
            let workload = Workload { accesses: Some(100_000), ..Workload::new(Shape::Exec) };
            workload.write(Encoding::Lackey, &mut file, &mut |_| {})?;
            file.rewind()?;
            file
        }
    };

    let mut reader = Reader::open(file, &ReadOptions::default(), &Mapper::default())?;
    let (mut loads, mut stores) = (0u64, 0u64);
    reader.for_each(|access| match access.value {
        None => loads += 1,
        Some(_) => stores += 1,
    })?;

    reader.remarks().iter().for_each(|remark| eprintln!("{remark}"));
    println!("{}: {loads} loads, {stores} stores", reader.format());
    Ok(())
}
