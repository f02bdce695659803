//! Function names as people read them.

/// A Rust or C++ symbol without its hash, parameters and return type. Any other name stays as it is.
pub(crate) fn demangle(symbol: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let as_cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle(&options).ok();
    match addr2line::demangle(symbol, addr2line::gimli::DW_LANG_Rust) {
        Some(name) => name,
        // A plain `f` or `i` is the mangling of a C++ type too.
        None if symbol.starts_with("_Z") => as_cpp().unwrap_or_else(|| symbol.to_owned()),
        None => symbol.to_owned(),
    }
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
}
