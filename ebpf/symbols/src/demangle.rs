//! Function names as people read them.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// How deep a C++ name may nest in the grammar: about five levels to a template. Deep ones get a stack of their own.
const USUAL_DEPTH: u32 = 96;
const MOST_DEPTH: u32 = 4096;
const DEEP_STACK_BYTES: usize = 256 << 20;
/// A longer name loses its innermost template arguments.
const LONGEST_NAME: usize = 1000;
/// Substitutions let a short symbol stand for a name of any length.
const MOST_WRITTEN: usize = 1 << 20;

/// A Rust or C++ symbol without its hash, parameters and return type. Any other name stays as it is.
pub(crate) fn demangle(symbol: &str) -> String {
    let deep = || {
        let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES);
        std::thread::scope(|scope| thread.spawn_scoped(scope, || as_cpp(symbol, MOST_DEPTH)).ok()?.join().ok()?)
    };
    // A plain `f` or `i` is the mangling of a C++ type too.
    let cpp = || symbol.starts_with("_Z").then(|| as_cpp(symbol, USUAL_DEPTH).or_else(deep)).flatten();
    let name = addr2line::demangle(symbol, addr2line::gimli::DW_LANG_Rust).or_else(cpp);
    name.map_or_else(|| symbol.to_owned(), fitted)
}

fn as_cpp(symbol: &str, depth: u32) -> Option<String> {
    let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(depth)).ok()?;
    let mut name = Bounded(String::new());
    let options = DemangleOptions::new().no_params().no_return_type().recursion_limit(depth);
    parsed.structured_demangle(&mut name, &options).ok().map(|()| name.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0.len() < MOST_WRITTEN).then(|| self.0.push_str(text)).ok_or(fmt::Error)
    }
}

/// `name` with as many levels of arguments as fit, so that its end, which says the most, is never cut off.
fn fitted(name: String) -> String {
    if name.len() <= LONGEST_NAME {
        return name;
    }
    let up_to = |levels: usize| {
        let (mut kept, mut depth) = (String::new(), 0usize);
        for (at, character) in name.char_indices() {
            let is_bracket = || !name[..at].trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
            depth = depth.saturating_sub((character == '>' && !name[..at].ends_with('-') && is_bracket()).into());
            kept.extend((depth <= levels).then_some(character));
            if character == '<' && is_bracket() {
                kept.extend((depth == levels).then_some('…'));
                depth += 1;
            }
        }
        kept
    };
    (1..8).map(up_to).take_while(|kept| kept.len() <= LONGEST_NAME).last().unwrap_or_else(|| up_to(0))
}

/// Rust's older symbols end in a hash, which is all that tells the copies of a generic function apart. This gives
/// what comes before it, and the hash.
pub(crate) fn rust_hash(symbol: &str) -> Option<(&str, &str)> {
    let symbol = symbol.strip_prefix("_ZN")?.split(".llvm.").next()?.strip_suffix('E')?;
    let (stem, hash) = symbol.split_at_checked(symbol.len().checked_sub(16)?)?;
    Some((stem.strip_suffix("17h")?, hash))
}

/// The `<T>` of a name in Rust's debug info, such as `find<T>`.
pub(crate) fn type_arguments(name: &str) -> &str {
    name.find('<').map_or("", |at| &name[at..])
}

/// `name` with the arguments of `in_source`, unless it has its own, as `drop_in_place<T>` has.
pub(crate) fn with_arguments(name: String, in_source: &str) -> String {
    if name.ends_with('>') { name } else { fitted(name + type_arguments(in_source)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_of_each_language_are_demangled() {
        assert_eq!(demangle("_ZN4core3ptr4read17h0123456789abcdefE"), "core::ptr::read");
        assert_eq!(demangle("_ZNSt6vectorIiSaIiEE9push_backERKi"), "std::vector<int, std::allocator<int> >::push_back");
        assert_eq!(demangle("_Znwm"), "operator new");
        assert_eq!(demangle("f"), "f");
    }

    #[test]
    fn a_deeply_nested_name_keeps_its_two_ends() {
        let nested =
            |levels: usize| format!("_ZN4Tree{}i{}4growEv", "I4Node".repeat(levels) + "I", "E".repeat(levels + 1));
        assert_eq!(demangle(&nested(40)), format!("Tree{}<int>{}::grow", "<Node".repeat(40), " >".repeat(40)));
        assert_eq!(demangle(&nested(300)), format!("Tree{}<…>{}::grow", "<Node".repeat(7), " >".repeat(7)));
        assert_eq!(demangle(&nested(100_000)), nested(100_000));
    }
}
