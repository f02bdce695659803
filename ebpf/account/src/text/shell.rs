//! Command lines to paste. Any POSIX shell reads them back as the same bytes, and each is one line of printable text.

use std::ffi::OsStr;

use super::steers_terminal;

/// What a shell takes for its own syntax where a command begins.
const RESERVED: &str = "case coproc do done elif else esac fi for function if in select then time until while";

/// `words` as a command.
pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let mut words: Vec<String> = words.into_iter().map(shell_word).collect();
    let is_syntax = |word: &str| word.contains('=') || RESERVED.split(' ').any(|reserved| reserved == word);
    if let Some(first) = words.first_mut().filter(|first| is_plain(first) && is_syntax(first)) {
        *first = format!("'{first}'");
    }
    words.join(" ")
}

/// `word` as an argument of a command, or as the value of a variable.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    match word.as_ref().to_str() {
        Some(text) if is_plain(text) => text.to_owned(),
        Some(text) if !text.contains(steers_terminal) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => through_printf(word.as_ref().as_encoded_bytes()),
    }
}

fn is_plain(text: &str) -> bool {
    !text.is_empty()
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "_-+=,./:@%".contains(character))
}

/// `$'…'` would be shorter, but dash does not have it.
fn through_printf(bytes: &[u8]) -> String {
    let last_newlines = bytes.iter().rev().take_while(|&&byte| byte == b'\n').count();
    let escaped = bytes[..bytes.len() - last_newlines].iter().enumerate().map(|(index, &byte)| match byte {
        b'\n' => r"\n".to_owned(),
        b'-' if index == 0 => r"\055".to_owned(),
        b' '..=b'~' if !br"\%'!".contains(&byte) => char::from(byte).to_string(),
        _ => format!(r"\{byte:03o}"),
    });
    // `$(…)` drops the newlines at its end. IFS is a space, a tab and a newline.
    format!("\"$(printf '{}'){}\"", escaped.collect::<String>(), "${IFS#??}".repeat(last_newlines))
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;
    use std::process::Command;

    use proptest::prelude::{Strategy, prop};
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

    use super::*;
    use crate::text::printable;

    #[test]
    fn only_what_needs_quotes_gets_them() {
        assert_eq!(shell_line(["./a.bin", "--n=1", "", "it's $(x)"]), r"./a.bin --n=1 '' 'it'\''s $(x)'");
        assert_eq!([shell_line(["n=1", "n=2"]), shell_line(["time", "if"])], ["'n=1' n=2", "'time' if"]);
        assert_eq!(shell_word("a\nb"), r#""$(printf 'a\nb')""#);
    }

    #[test]
    fn any_words_come_back_the_same_through_sh_and_bash() {
        let awkward = prop::sample::select(b"\n\n\n\t '\"\\%$!-~*#()`{}=07ac".to_vec());
        let piece = proptest::prop_oneof![
            4 => awkward.prop_map(|byte| vec![byte]),
            1 => (1..=u8::MAX).prop_map(|byte| vec![byte]),
            1 => prop::sample::select(vec!["é", "\u{202e}", "\u{85}"]).prop_map(|text| text.as_bytes().to_vec()),
        ];
        let words = prop::collection::vec(prop::collection::vec(piece, 0..7).prop_map(|pieces| pieces.concat()), 1..40);
        let config = Config { cases: 24, failure_persistence: None, ..Config::default() };
        let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        let comes_back = |words: Vec<Vec<u8>>| {
            let given = words.iter().cloned().map(OsString::from_vec);
            let line = shell_line(["printf".into(), r"%s\000".into()].into_iter().chain(given));
            assert_eq!(printable(&line), line);
            let expected: Vec<u8> = words.iter().flat_map(|word| word.iter().copied().chain([0])).collect();
            for shell in ["sh", "bash"] {
                assert_eq!(
                    Command::new(shell).args(["-c", &line]).output().unwrap().stdout,
                    expected,
                    "{shell}: {line}"
                );
            }
            Ok(())
        };
        runner.run(&words, comes_back).unwrap();
    }
}
