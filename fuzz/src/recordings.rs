//! The recording reader, and every view of what it accepts. A view must not fail, nor let a name become markup or a
//! terminal's command.

use std::sync::LazyLock;

use faultline_recording::Recording;
use faultline_report::recording::{Detail, Difference, Export, Report, Sort, page};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::{Value, json};

const SAMPLE: &[u8] = include_bytes!("../../ebpf/recording/tests/version1.rec");
const HEADER_BYTES: usize = 12;
const HOSTILE: &str = "</script><x-hostile>\u{1b}[9z";

static CHUNKS: LazyLock<Value> = LazyLock::new(|| {
    let (mut rest, mut chunks) = (&SAMPLE[HEADER_BYTES..], Vec::new());
    while let Some(&length) = rest.first_chunk() {
        let payload;
        (payload, rest) = rest[12..].split_at(u32::from_le_bytes(length) as usize);
        chunks.push(serde_json::from_slice(&zstd::decode_all(payload).unwrap()).unwrap());
    }
    Value::Array(chunks)
});
static SOUND: LazyLock<Recording> = LazyLock::new(|| Recording::read(SAMPLE).unwrap());

/// The input is the file. Its checksums keep this to the framing.
pub(crate) fn read_bytes(bytes: &[u8]) {
    let (strict, salvaged) = (Recording::read(bytes), Recording::salvage(bytes));
    assert_eq!(strict.is_ok_and(|read| read.is_whole()), salvaged.as_ref().is_ok_and(Recording::is_whole));
    assert!(!salvaged.is_ok_and(|read| read.is_whole()) || bytes == SAMPLE, "a changed file passes for whole");
}

/// The input is a list of edits to the JSON in a real recording, which is then given the right checksums.
pub(crate) fn read_edited(plan: &[u8]) -> Result<()> {
    let (plan, mut chunks) = (&mut Unstructured::new(plan), CHUNKS.clone());
    let (view, from_ns, span_ns): (u8, u32, u32) = plan.arbitrary()?;
    for _ in 0..32 {
        if !plan.is_empty() {
            edit(&mut chunks, plan)?;
        }
    }
    let mut file = SAMPLE[..HEADER_BYTES].to_vec();
    for chunk in chunks.as_array().into_iter().flatten() {
        let payload = zstd::bulk::compress(chunk.to_string().as_bytes(), 1).unwrap();
        let head = [payload.len() as u32, crc32fast::hash(&payload)].map(u32::to_le_bytes).concat();
        file.extend([&head[..], &crc32fast::hash(&head).to_le_bytes(), &payload].concat());
    }
    if let Ok(recording) = Recording::salvage(&file[..]) {
        show(&recording, view, from_ns.into(), span_ns.into());
    }
    Ok(())
}

/// Walks down to a value, and changes it. A change mostly keeps its type, so that the file is still read.
fn edit(value: &mut Value, plan: &mut Unstructured<'_>) -> Result<()> {
    let choice: u8 = plan.arbitrary()?;
    match value {
        _ if choice == 255 => *value = Value::Null,
        Value::Array(items) if !items.is_empty() => {
            let index = plan.choose_index(items.len())?;
            match choice {
                254 => items.truncate(index),
                253 => drop(items.remove(index)),
                252 if items.len() < 64 => items.push(items[index].clone()),
                _ => edit(&mut items[index], plan)?,
            }
        }
        Value::Object(keys) if !keys.is_empty() => {
            let key = keys.keys().nth(plan.choose_index(keys.len())?).cloned().unwrap_or_default();
            match choice {
                254 => drop(keys.remove(&key)),
                253 => {
                    let moved = keys.remove(&key).unwrap_or_default();
                    keys.insert(HOSTILE.to_owned(), moved);
                }
                _ => edit(&mut keys[&key], plan)?,
            }
        }
        Value::Bool(truth) => *truth = !*truth,
        Value::String(_) if choice.is_multiple_of(2) => *value = json!(HOSTILE),
        Value::String(_) => *value = json!(plan.arbitrary::<&str>()?),
        _ if choice.is_multiple_of(2) => *value = json!(u64::MAX.checked_shr(u32::from(choice / 2 % 66)).unwrap_or(0)),
        _ => *value = json!(plan.arbitrary::<u8>()?),
    }
    Ok(())
}

fn show(recording: &Recording, view: u8, from_ns: u64, span_ns: u64) {
    let range = recording.range(from_ns..from_ns + span_ns).ok().filter(|_| view >= 128);
    let range = range.unwrap_or_else(|| recording.all());
    let sort = [Sort::Own, Sort::Kernel, Sort::Total, Sort::Name][usize::from(view / 8 % 4)];
    let plain = |text: String| assert!(!text.contains('\u{1b}'), "{text}");
    let exported = |format: Export| {
        let mut out = Vec::new();
        format.write(&range, &mut out).unwrap();
        out
    };
    match view % 8 {
        0 => plain(Report::of(&range, sort, 12).text(
            [Detail::Brief, Detail::All][usize::from(view / 32 % 2)],
            60,
            false,
        )),
        1 => drop(serde_json::to_vec(&Report::of(&range, sort, usize::MAX)).unwrap()),
        2 => assert!(!page(&range, sort, 12).unwrap().contains("<x-hostile")),
        3 => drop(exported(Export::Pprof)),
        4 => plain(String::from_utf8(exported(Export::Folded)).unwrap()),
        5 => [Export::Chrome, Export::Firefox]
            .into_iter()
            .for_each(|format| drop(serde_json::from_slice::<Value>(&exported(format)).unwrap())),
        6 => plain(Difference::between(("a", &SOUND), ("b", recording), 10.0).text(false)),
        _ => plain(Difference::between(("a", recording), ("b", &SOUND), 10.0).text(false)),
    }
}
