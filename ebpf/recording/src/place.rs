//! A place in the code, and how it reads in a table.

use faultline_account::names::{file_name, last_names, short_path};
use serde::Serialize;

/// Callers are added to a place without a file while it is no wider than this.
const PLACE_WIDTH: usize = 40;

/// A line of a function.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CodePlace {
    /// The function's name, or its binary's in brackets.
    pub function: String,
    /// Its source file, where there is debug info.
    pub file: Option<String>,
    /// The line, likewise.
    pub line: Option<u32>,
    /// The skipped function that it called, such as `free` or `memset`.
    pub through: Option<String>,
    /// Its commonest callers, the direct one first.
    pub callers: Vec<String>,
}

impl CodePlace {
    /// Whether a stack was taken there.
    pub(crate) fn is_known(&self) -> bool {
        self.function != crate::sites::NOT_SAMPLED
    }

    /// `function file:line`, or where there is no file, the function and the callers that fit.
    pub fn text(&self) -> String {
        self.spelled(last_names, file_name, self.usual_callers())
    }

    /// [`Self::text`], with what tells it from any of `others` that read the same: callers, a folder or the whole name.
    pub fn text_among<'a>(&self, others: impl Iterator<Item = &'a Self>) -> String {
        let text = self.text();
        let alike: Vec<&Self> = others.filter(|other| !std::ptr::eq(*other, self) && other.text() == text).collect();
        let with_callers =
            (self.usual_callers()..=self.callers.len()).map(|callers| -> Spelling { (last_names, file_name, callers) });
        let fuller: [Spelling; 2] = [(last_names, short_path, 0), (str::to_owned, short_path, 0)];
        let tells_apart = |(function, file, callers): Spelling| {
            let text = self.spelled(function, file, callers);
            alike.iter().all(|other| other.spelled(function, file, callers) != text).then_some(text)
        };
        with_callers.chain(fuller).find_map(tells_apart).unwrap_or(text)
    }

    fn usual_callers(&self) -> usize {
        let fits = |callers: &usize| self.spelled(last_names, file_name, *callers).chars().count() <= PLACE_WIDTH;
        match self.file {
            Some(_) => 0,
            // Code without a name is known only by its caller.
            None => (0..=self.callers.len())
                .rfind(fits)
                .unwrap_or(0)
                .max(self.function.starts_with('[').into())
                .min(self.callers.len()),
        }
    }

    fn spelled(&self, function: fn(&str) -> String, file: fn(&str) -> &str, callers: usize) -> String {
        let mut text = function(&self.function);
        text.extend(self.file.as_deref().map(|path| format!(" {}", file(path))));
        text.extend(self.line.filter(|_| self.file.is_some()).map(|line| format!(":{line}")));
        text.extend(self.callers.iter().take(callers).map(|caller| format!(" ← {}", last_names(caller))));
        text
    }
}

/// How a function and a file are shortened, and how many callers follow.
type Spelling = (fn(&str) -> String, fn(&str) -> &str, usize);

#[cfg(test)]
mod tests {
    use super::CodePlace;

    fn texts(places: [(&str, &str, &str); 2]) -> [String; 2] {
        let places = places.map(|(function, file, callers)| CodePlace {
            function: function.into(),
            file: Some(file.into()),
            line: Some(7),
            through: None,
            callers: callers.split(' ').map(String::from).collect(),
        });
        places.each_ref().map(|place| place.text_among(places.iter()))
    }

    #[test]
    fn places_that_read_alike_show_what_tells_them_apart() {
        assert_eq!(
            texts([("f", "/p/a.c", "main"), ("g", "/p/sha2/src/lib.rs", "main")]),
            ["f a.c:7", "g sha2/src/lib.rs:7"]
        );
        assert_eq!(
            texts([("a::Vec::grow", "v.rs", "push load main"), ("b::Vec::grow", "v.rs", "push save main")]),
            ["Vec::grow v.rs:7 ← push ← load", "Vec::grow v.rs:7 ← push ← save"]
        );
        assert_eq!(texts([("f", "/p/x/a.c", "main"), ("f", "/p/y/a.c", "main")]), ["f x/a.c:7", "f y/a.c:7"]);
        assert_eq!(texts([("a::T::f", "a.c", "main"), ("b::T::f", "a.c", "main")]), ["a::T::f a.c:7", "b::T::f a.c:7"]);
    }
}
