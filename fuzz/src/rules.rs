//! The reader of phase rules. What it accepts must keep its limits, and what it refuses must have a place.

use faultline_account::rules::Rules;

pub(crate) fn read(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match Rules::parse(&text) {
        Ok(rules) => {
            let plain = |name: &String| name.len() <= 24 && name.bytes().all(|byte| byte.is_ascii_graphic());
            assert!(rules.phases().len() <= 32 && rules.phases().iter().all(plain), "{:?}", rules.phases());
            for name in text.split('"').take(16).chain(["[heap]", "/a/guest.img"]) {
                assert!(rules.fault_row(name, bytes.len() as u64).is_none() || rules.has_mapping_rules());
            }
        }
        Err(error) => {
            let error = error.to_string();
            let line: usize = error.strip_prefix("line ").unwrap().split(':').next().unwrap().parse().unwrap();
            assert!((1..=text.split('\n').count()).contains(&line), "{error}");
        }
    }
}
