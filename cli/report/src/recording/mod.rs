//! What is made of a recording: the report, the page, the exports and the difference of two.

mod diff;
mod export;
mod first_rules;
mod flame;
mod layout;
mod overhead;
mod page;
mod report;
mod site_tables;
mod summary;
#[cfg(test)]
mod tests;

pub use diff::Difference;
pub use export::Export;
pub use layout::Detail;
pub use overhead::Sort;
pub use page::page;
pub use report::Report;
