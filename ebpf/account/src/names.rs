//! Names and paths, shortened for a table. The JSON and the exports have them in full.

use std::collections::{BTreeSet, HashMap};

/// Generic arguments longer than this are left out.
const LONGEST_ARGUMENTS: usize = 24;

/// The last two components of a path, or three where one is a mere `src`.
pub fn short_path(path: &str) -> &str {
    let tail = |components: usize| path.rmatch_indices('/').nth(components - 1).map_or(path, |(at, _)| &path[at + 1..]);
    if tail(2).starts_with("src/") { tail(3) } else { tail(2) }
}

/// A file's name, and whose it is if every crate or package has one of that name: `sha2-0.10/src/lib.rs`.
pub fn file_name(path: &str) -> &str {
    match path.rsplit('/').next().unwrap_or(path) {
        "lib.rs" | "mod.rs" | "main.rs" | "__init__.py" | "__main__.py" | "index.js" => short_path(path),
        name => name,
    }
}

/// `function` without long generic arguments: `std::_Hashtable<…>::find`.
pub fn short_name(function: &str) -> String {
    // Python's extension modules have the platform in their file names.
    if let Some((module, _)) = function.split_once(".cpython-") {
        return format!("{module}…]");
    }
    let shorten = |part: &str| match part.split_once('<') {
        // Rust's `<Type as Trait>` is a name and no argument.
        Some((name, arguments))
            if !name.is_empty() && arguments.len() > LONGEST_ARGUMENTS && arguments.ends_with('>') =>
        {
            format!("{name}<…>")
        }
        _ => part.to_owned(),
    };
    parts(function).into_iter().map(shorten).collect::<Vec<_>>().join("::")
}

/// Short names for the functions of one table. Copies of a generic function keep the arguments that tell them apart.
pub struct ShortNames<'a>(HashMap<String, BTreeSet<&'a str>>);

impl<'a> ShortNames<'a> {
    /// For a table of `functions`.
    pub fn of(functions: impl Iterator<Item = &'a str>) -> Self {
        let mut alike = HashMap::<_, BTreeSet<_>>::new();
        for function in functions {
            alike.entry(short_name(function)).or_default().insert(function);
        }
        Self(alike)
    }

    /// The name to show for one of them.
    pub fn get(&self, function: &str) -> String {
        let short = short_name(function);
        if self.0.get(&short).is_some_and(|alike| alike.len() > 1) { function.to_owned() } else { short }
    }
}

/// The last part of a name, without arguments: `step` of `emu::Cpu::step<u8>::{{closure}}`.
pub fn bare_name(function: &str) -> &str {
    let last = parts(function).into_iter().rfind(|part| !part.starts_with(['{', '<'])).unwrap_or(function);
    last.split(['<', '(']).next().unwrap_or(last)
}

/// The end of a name, where several must fit on a line: `Table::find` of `a::b::Table::find`.
pub fn last_names(function: &str) -> String {
    let parts = parts(function.rsplit(".<locals>.").next().unwrap_or(function));
    let wanted = 2 + function.matches("{closure").count();
    short_name(&parts[parts.len().saturating_sub(wanted)..].join("::"))
}

/// `function`, split at each `::` outside brackets.
fn parts(function: &str) -> Vec<&str> {
    let (mut depth, mut start) = (0, 0);
    let mut parts = Vec::new();
    for (at, character) in function.char_indices() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' if !function[..at].ends_with('-') => depth -= 1,
            ':' if depth == 0 && at >= start && function[at..].starts_with("::") => {
                parts.push(&function[start..at]);
                start = at + 2;
            }
            _ => {}
        }
    }
    parts.push(&function[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_tells_names_apart_is_kept() {
        let find = "std::_Hashtable<long, std::pair<long const, long>, std::hash<long> >::find";
        assert_eq!([short_name(find), last_names(find)], ["std::_Hashtable<…>::find", "_Hashtable<…>::find"]);
        for whole in ["<memory::port::Cached as memory::port::Port>::store", "Table<H>::get", "a:::b", "operator<<"] {
            assert_eq!(short_name(whole), whole);
        }
        let other = find.replace("long", "short");
        assert_eq!(ShortNames::of([find, find].into_iter()).get(find), "std::_Hashtable<…>::find");
        assert_eq!(ShortNames::of([find, &other].into_iter()).get(find), find);
        assert_eq!(last_names("a::b::run::{{closure}}"), "b::run::{{closure}}");
        assert_eq!(["/a/b/src/c.rs", "/a/b/c.rs", "c.rs"].map(short_path), ["b/src/c.rs", "b/c.rs", "c.rs"]);
    }
}
