//! Function names as rules match them.

use std::borrow::Cow;

/// The spellings of `function` that a pattern may match: as shown, and without generic arguments, so that
/// `run<std::unordered_map<…>>` is `run`. Rust's `<Type as Trait>::f` is both `Type::f` and `Trait::f`.
pub(super) fn spellings(function: &str) -> Vec<Cow<'_, str>> {
    let mut all = vec![Cow::Borrowed(function)];
    if let Some(qualified) = function.strip_prefix('<')
        && let Some((owner, method)) = split_outside_brackets(qualified, ">")
    {
        let (kind, interface) = split_outside_brackets(owner, " as ").unwrap_or((owner, ""));
        let kind = kind.trim_start_matches('&').trim_start_matches("mut ");
        let owners = [kind, interface].into_iter().filter(|owner| !owner.is_empty());
        all.extend(owners.map(|owner| Cow::Owned(without_generics(&format!("{owner}{method}")))));
    } else if function.contains('<') {
        all.push(Cow::Owned(without_generics(function)));
    }
    all
}

/// `function` without generic arguments, under the path of the code that defines it. For `<Type as Trait>::f` that is
/// the type's, unless the type has no path, as `T` and `u8` have not.
pub(super) fn home(function: &str) -> String {
    let bare = spellings(function).into_iter().skip(1).find(|spelling| spelling.matches("::").count() > 1);
    bare.map_or_else(|| without_generics(function), Cow::into_owned)
}

/// Each byte position of `text` that starts a character, with the depth of angle brackets before it.
fn depths(text: &str) -> impl Iterator<Item = (usize, char, usize)> {
    text.char_indices().scan(0usize, move |depth, (at, character)| {
        let before = *depth;
        let is_operator = text[..at].trim_end_matches(['<', '>']).ends_with("operator") || text[..at].ends_with('-');
        match character {
            '<' if !is_operator => *depth += 1,
            '>' if !is_operator => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some((at, character, before))
    })
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let (at, ..) = depths(text).find(|&(at, _, depth)| depth == 0 && text[at..].starts_with(separator))?;
    Some((&text[..at], &text[at + separator.len()..]))
}

fn without_generics(name: &str) -> String {
    let mut bare = String::new();
    for (_, character, depth) in depths(name) {
        let opens = character == '<' && !bare.trim_end_matches('<').ends_with("operator");
        if depth == 0 && !opens {
            bare.push(character);
        }
    }
    bare.replace("::::", "::").trim_end_matches("::").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generic_arguments_are_not_the_function() {
        let bare = |name| spellings(name)[1..].join(" | ");
        assert_eq!(bare("run<std::unordered_map<int, int> >"), "run");
        assert_eq!(bare("replay::run::<table::Fx>::{closure#0}"), "replay::run::{closure#0}");
        assert_eq!(bare("<sip::Hasher<S> as hash::Hasher>::write"), "sip::Hasher::write | hash::Hasher::write");
        assert_eq!(bare("<&mut a::B<fn() -> u8>>::c"), "a::B::c");
        assert_eq!(bare("std::basic_ostream<char>::operator<<"), "std::basic_ostream::operator<<");
    }
}
