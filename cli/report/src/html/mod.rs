//! The shell of every page: one file that needs no network, and in which users' text stays text.

mod colours;
mod lanes;

pub(crate) use colours::row_colours;
pub(crate) use lanes::{Lanes, PLAIN};
use serde::Serialize;

use faultline_account::text::printable;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(include_str!("reading.js"), include_str!("fitting.js"));

/// A whole page. `title` is plain text and becomes its heading; `body` is finished HTML, and `script` draws on it.
pub(crate) fn page(title: &str, body: &str, script: &str) -> String {
    let title = escape(title);
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" \
         content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n<main>\n\
         <p class=\"brand\">faultline</p>\n<h1>{title}</h1>\n<nav aria-label=\"Sections\"></nav>\n{body}\n</main>\n\
         <script>\n\"use strict\";\n{SCRIPT}{script}document.body.dataset.drawn = \"yes\";\n</script>\n</body>\n</html>\n"
    )
}

/// `text` as the content of an element or of a quoted attribute, in HTML or SVG.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in printable(text).chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            other => escaped.push(other),
        }
    }
    escaped
}

/// An element that holds `value` for a script to read with `JSON.parse`. No string in it can end the element.
pub fn data(id: &str, value: &impl Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?.replace('<', "\\u003c");
    Ok(format!("<script type=\"application/json\" id=\"{}\">{json}</script>", escape(id)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_text_stays_text() {
        let name = "</script><script>alert('&\"')</script><!--";
        let html = page(name, &data("names", &[name]).unwrap(), "");
        assert_eq!((html.matches("<script").count(), html.matches("</script").count()), (2, 2));
        assert!(
            html.contains("<h1>&lt;/script&gt;&lt;script&gt;alert(&#39;&amp;&quot;&#39;)") && !html.contains("<!--")
        );
    }
}
