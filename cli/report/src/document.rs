//! A report as paragraphs and tables, from which the terminal's, Markdown's and HTML's forms are all written.
//!
//! Every string is plain text here and is escaped on the way out.

use std::fmt;

use faultline_account::text::printable;

use crate::html::escape;

/// Where a terminal's paragraphs wrap.
const WRAP: usize = 100;
/// On a page, a longer cell may break into lines. A table that is still too wide scrolls.
const LONGEST_UNBROKEN: usize = 44;
/// A column of words is made no narrower than this. Columns of figures are dropped instead.
const NARROWEST_WORDS: usize = 20;

pub(crate) enum Block {
    Heading(String),
    /// The sentence that the reader came for.
    Verdict(String),
    Paragraph(String),
    Notes(Vec<String>),
    Table(Table),
    /// Lines to copy as they are.
    Code(String),
    /// A heading that only a page needs.
    Section(&'static str),
    /// A finished chart. Only a page shows it.
    Figure(String),
}

/// Columns of words on the left, then columns of figures, then perhaps more words. The first row is the header.
pub struct Table {
    /// How many columns of words come first.
    pub word_columns: usize,
    /// For long names, which would push the figures out of sight if they came first.
    pub last_word_columns: usize,
    /// At least one, all of the same length.
    pub rows: Vec<Vec<String>>,
}

/// For a terminal, with no limit to its width.
impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.lines(usize::MAX))
    }
}

/// One line of a list of figures.
pub(crate) fn line(out: &mut impl fmt::Write, label: &str, value: impl fmt::Display) -> fmt::Result {
    writeln!(out, "  {label:<15}{value}")
}

pub(crate) fn text(blocks: &[Block], colour: bool) -> String {
    terminal(blocks, colour, WRAP, usize::MAX, "\n\n")
}

/// Like [`text`], with no line wider than `width` but for code, and no empty line under a heading.
pub(crate) fn fitted(blocks: &[Block], colour: bool, width: usize) -> String {
    terminal(blocks, colour, width, width, "\n")
}

fn terminal(blocks: &[Block], colour: bool, columns: usize, table_width: usize, under_heading: &str) -> String {
    let bold = |text: String| if colour { format!("\x1b[1m{text}\x1b[0m") } else { text };
    let parts = blocks.iter().filter_map(|block| {
        let part = match block {
            Block::Heading(text) => return Some(bold(printable(text)) + under_heading),
            Block::Verdict(text) => bold(wrap(text, "  ", "  ", columns)),
            Block::Paragraph(text) => wrap(text, "  ", "  ", columns),
            Block::Notes(notes) => lines(notes.iter().map(|note| wrap(note, "  - ", "    ", columns))),
            Block::Table(table) => table.lines(table_width),
            Block::Code(code) => indented(code),
            Block::Section(_) | Block::Figure(_) => return None,
        };
        Some(part + "\n\n")
    });
    parts.collect::<String>().trim_end_matches('\n').to_owned() + "\n"
}

pub(crate) fn markdown(blocks: &[Block]) -> String {
    let parts = blocks.iter().filter_map(|block| match block {
        Block::Heading(text) => Some(format!("### {}", markdown_text(text))),
        Block::Verdict(text) => Some(format!("**{}**", markdown_text(text))),
        Block::Paragraph(text) => Some(markdown_text(text)),
        Block::Notes(notes) => Some(lines(notes.iter().map(|note| format!("- {}", markdown_text(note))))),
        Block::Table(table) => {
            let mut rows = table.padded(markdown_text);
            let rule = rows[0].iter().enumerate().map(|(column, header)| {
                let dashes = "-".repeat(header.chars().count().max(2) - 1);
                if table.has_words(column) { dashes + "-" } else { dashes + ":" }
            });
            rows.insert(1, rule.collect());
            Some(lines(rows.iter().map(|row| format!("| {} |", row.join(" | ")))))
        }
        Block::Code(code) => Some(indented(code)),
        Block::Section(_) | Block::Figure(_) => None,
    });
    parts.collect::<Vec<_>>().join("\n\n") + "\n"
}

pub(crate) fn html(blocks: &[Block]) -> String {
    let element = |tag: &str, class: &str, text: &str| format!("<{tag} class=\"{class}\">{}</{tag}>", escape(text));
    lines(blocks.iter().map(|block| match block {
        Block::Heading(text) => element("h2", "heading", text),
        Block::Section(text) => element("h2", "heading", text),
        Block::Verdict(text) => element("p", "verdict", text),
        Block::Paragraph(text) => element("p", "detail", text),
        Block::Notes(notes) => format!("<ul>{}</ul>", lines(notes.iter().map(|note| element("li", "finding", note)))),
        Block::Table(table) => {
            let rows = table.rows.iter().enumerate().map(|(index, row)| {
                let cells = row.iter().enumerate().map(|(column, cell)| {
                    let class = match table.has_words(column) {
                        true if cell.chars().count() > LONGEST_UNBROKEN => "word long",
                        true => "word",
                        false => "figure",
                    };
                    let tag = if index == 0 { "th" } else { "td" };
                    format!("<{tag} class=\"{class}\"><bdi>{}</bdi></{tag}>", escape(cell))
                });
                format!("<tr>{}</tr>", cells.collect::<String>())
            });
            let class = if table.word_columns == 0 && table.last_word_columns > 0 { "name-last" } else { "name-first" };
            format!("<div class=\"scroll\"><table class=\"{class}\">{}</table></div>", lines(rows))
        }
        Block::Code(code) => format!("<pre>{}</pre>", lines(code.lines().map(escape))),
        Block::Figure(svg) => svg.clone(),
    }))
}

impl Table {
    /// With `rows` under `header`.
    pub fn new(
        header: &[&str],
        word_columns: usize,
        last_word_columns: usize,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        let header = header.iter().map(|&name| name.to_owned()).collect();
        Self { word_columns, last_word_columns, rows: std::iter::once(header).chain(rows).collect() }
    }

    fn has_words(&self, column: usize) -> bool {
        column < self.word_columns || column + self.last_word_columns >= self.rows[0].len()
    }

    fn lines(&self, width: usize) -> String {
        lines(self.narrowed(width).padded(str::to_owned).iter().map(|row| format!("  {}", row.join("  ").trim_end())))
    }

    /// The table in printable cells, which with the gaps before them fit in `width`.
    fn narrowed(&self, width: usize) -> Self {
        let cells = |row: &Vec<String>| row.iter().map(|cell| printable(cell)).collect();
        let mut table = Self { rows: self.rows.iter().map(cells).collect(), ..*self };
        loop {
            let column_width = |column: usize| table.rows.iter().map(|row| row[column].chars().count()).max();
            let widths: Vec<usize> = (0..table.rows[0].len()).filter_map(column_width).collect();
            let excess = widths.iter().map(|width| width + 2).sum::<usize>().saturating_sub(width);
            let (words, figures): (Vec<_>, Vec<_>) = (0..widths.len()).partition(|&column| table.has_words(column));
            let widest = words.into_iter().max_by_key(|&column| widths[column]);
            match (widest.filter(|&column| widths[column] > NARROWEST_WORDS), figures.last()) {
                _ if excess == 0 => return table,
                (Some(column), _) => {
                    // By halves, so that two long columns share the loss.
                    let width =
                        widths[column].saturating_sub(excess.div_ceil(2)).max(widths[column] / 2).max(NARROWEST_WORDS);
                    table.rows.iter_mut().for_each(|row| elide(&mut row[column], width));
                }
                (None, Some(&column)) => table.rows.iter_mut().for_each(|row| drop(row.remove(column))),
                (None, None) => return table,
            }
        }
    }

    /// The cells, escaped by `escape` and padded to the width of their columns.
    fn padded(&self, escape: fn(&str) -> String) -> Vec<Vec<String>> {
        let mut rows: Vec<Vec<String>> =
            self.rows.iter().map(|row| row.iter().map(|cell| escape(cell)).collect()).collect();
        for column in 0..rows[0].len() {
            let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            for cell in rows.iter_mut().map(|row| &mut row[column]) {
                *cell = if self.has_words(column) { format!("{cell:<width$}") } else { format!("{cell:>width$}") };
            }
        }
        rows
    }
}

/// Takes out the middle of a `cell` that is longer than `width`. The end of a name says the most, but of a chain of
/// callers the start does.
fn elide(cell: &mut String, width: usize) {
    let characters: Vec<char> = cell.chars().collect();
    if characters.len() > width {
        let head = if cell.trim_start().starts_with('←') { width - 1 } else { NARROWEST_WORDS / 3 };
        let tail = width - head - 1;
        *cell = characters[..head].iter().chain(&['…']).chain(&characters[characters.len() - tail..]).collect();
    }
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}

fn indented(code: &str) -> String {
    lines(code.lines().map(|line| format!("    {}", printable(line)).trim_end().to_owned()))
}

pub(crate) fn wrap(text: &str, first_indent: &str, indent: &str, columns: usize) -> String {
    let mut wrapped = first_indent.to_owned();
    let mut column = first_indent.len();
    for (index, word) in printable(text).split(' ').enumerate() {
        let width = word.chars().count();
        if index > 0 && column + 1 + width > columns {
            wrapped += &format!("\n{indent}");
            column = indent.len();
        } else if index > 0 {
            wrapped.push(' ');
            column += 1;
        }
        wrapped += word;
        column += width;
    }
    wrapped
}

fn markdown_text(text: &str) -> String {
    let characters: Vec<char> = printable(text).chars().collect();
    let in_word = |index: usize| characters.get(index).is_some_and(|character| character.is_alphanumeric());
    let mut escaped = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let special = match character {
            '_' => !(in_word(index.wrapping_sub(1)) && in_word(index + 1)),
            '#' | '-' | '+' => index == 0,
            _ => "\\`*[]<>|&~$".contains(character),
        };
        escaped.extend(special.then_some('\\').into_iter().chain([character]));
    }
    escaped
}
