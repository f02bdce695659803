//! Rules that come after the recording.

use faultline_account::rules::Rules;
use serde_json::{Value, json};

use super::{MS, VERSION_1};
use crate::recording::{Report, Sort};
use faultline_recording::{Recording, TimeRange};

fn with_rules(text: &str) -> Recording {
    let mut recording = Recording::read(VERSION_1).unwrap();
    recording.apply(&Rules::parse(text).unwrap());
    recording
}

#[test]
fn new_rules_share_the_same_user_time_out_anew() {
    let recording =
        with_rules("[[phase]]\nname = 'look'\nfunctions = ['fi*']\n[[phase]]\nname = 'never'\nfiles = ['x']");
    let account = |range: TimeRange<'_>| -> Value {
        let report = json!(Report::of(&range, Sort::Own, 10));
        ["look", "user_other", "hash", "never", "fault_guest"]
            .map(|row| report["account"][row].clone())
            .into_iter()
            .collect()
    };
    assert_eq!(account(recording.all()), json!([50 * MS, 20 * MS, 0, 0, 30 * MS]));
    assert_eq!(account(recording.range(30 * MS..60 * MS).unwrap()), json!([15 * MS, 6 * MS, 0, 0, 9 * MS]));
}

#[test]
fn the_first_rules_file_claims_what_no_rule_did() {
    let offered = Report::of(&with_rules("").all(), Sort::Own, 10).first_rules().unwrap();
    assert_eq!(Rules::parse(&offered).unwrap().phases(), ["find", "step"]);
    assert_eq!(Report::of(&with_rules(&offered).all(), Sort::Own, 10).first_rules(), None);
}
