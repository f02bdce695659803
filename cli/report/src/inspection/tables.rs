//! The tables of an inspection.

use faultline_account::names::{short_name, short_path};
use faultline_account::text::{bytes, count, percent, quantity};
use faultline_locality::{Bucket, CacheCounts, CodeCosts, Costs, Inspection, PageSize, Segment};

use super::{share, sized_name};
use crate::document::{Block, Table};

const COSTS: [&str; 6] = ["accesses", "first touches", "L1 misses", "LL misses", "TLB misses", "if huge"];
/// A row with less than one part in so many of the misses waits for `-v`.
const NEGLIGIBLE: u64 = 200;
const BAR_WIDTH: f64 = 24.0;

fn table<'a>(header: impl IntoIterator<Item = &'a str>, words: [usize; 2], rows: Vec<Vec<String>>) -> Block {
    let header = header.into_iter().map(str::to_owned).collect();
    let [word_columns, last_word_columns] = words;
    Block::Table(Table { word_columns, last_word_columns, rows: [header].into_iter().chain(rows).collect() })
}

fn costs_row(costs: Costs, name: String) -> Vec<String> {
    let Costs { accesses, first_touches, l1_misses, last_level_misses, tlb_misses_4k, tlb_misses_2m, .. } = costs;
    let figures = [accesses, first_touches, l1_misses, last_level_misses, tlb_misses_4k, tlb_misses_2m];
    figures.map(|figure| quantity(figure as f64)).into_iter().chain([name]).collect()
}

/// The costliest objects, functions and lines.
pub(super) fn costs(found: &Inspection, is_verbose: bool) -> Vec<Block> {
    let (rows, fewer_rows) = if is_verbose { (15, 15) } else { (5, 3) };
    let matters = |costs: Costs| is_verbose || costs.whole_weight() * NEGLIGIBLE >= found.total.whole_weight();
    let of_code = |title, code: &[CodeCosts], rows, name: &dyn Fn(&CodeCosts) -> String| {
        let shown = code.iter().take(rows).filter(|row| matters(row.costs));
        let rows: Vec<_> = shown.map(|row| costs_row(row.costs, name(row))).collect();
        (!rows.is_empty()).then(|| table(COSTS.into_iter().chain([title]), [0, 1], rows))
    };
    let objects = found.objects.iter().take(rows).filter(|object| matters(object.costs));
    let objects = objects.map(|object| costs_row(object.costs, sized_name(object)));
    let objects = [costs_row(found.total, "all".to_owned())].into_iter().chain(objects).collect();
    let mut blocks = vec![Block::Section("Data"), table(COSTS.into_iter().chain(["object"]), [0, 1], objects)];
    blocks.extend(huge_pages(found, rows).filter(|_| is_verbose));

    blocks.extend((!found.instructions.is_empty()).then_some(Block::Section("Code")));
    blocks.extend(of_code("function", &found.functions, rows, &|row| short_name(&row.at.function)));
    // Lines say little where the costliest code has none.
    let has_lines = found.instructions.first().is_some_and(|costliest| costliest.at.line.is_some());
    if has_lines || is_verbose {
        blocks.extend(of_code("line", &found.lines, fewer_rows, &|CodeCosts { at, .. }| {
            let file = short_path(at.file.as_deref().unwrap_or_default());
            format!("{file}:{} in {}", at.line.unwrap_or(0), short_name(&at.function))
        }));
    }
    if !has_lines {
        blocks.extend(of_code("instruction", &found.instructions, fewer_rows, &|CodeCosts { at, .. }| {
            let binary = at.binary.as_ref().map_or(String::new(), |binary| format!("{binary}+"));
            let function = if at.is_named() { format!(" in {}", short_name(&at.function)) } else { String::new() };
            format!("{binary}{:#x}{function}", at.address.unwrap_or(0))
        }));
    }
    blocks
}

fn huge_pages(found: &Inspection, rows: usize) -> Option<Block> {
    let mut large: Vec<_> = found.objects.iter().filter_map(|object| Some((object, object.huge_pages?))).collect();
    large.sort_by_key(|(_, huge)| std::cmp::Reverse(huge.tlb_misses_removed));
    let rows: Vec<_> = (large.into_iter().take(rows))
        .map(|(object, huge)| {
            let removed = huge.tlb_misses_removed;
            let of_all = share(removed, found.total.tlb_misses_4k);
            vec![count(removed), of_all, bytes(huge.extra_bytes), short_name(&object.name)]
        })
        .collect();
    let header = ["TLB misses removed, at most", "of all", "more memory", "by huge pages for"];
    (!rows.is_empty()).then(|| table(header, [0, 1], rows))
}

/// A column for each size.
pub(super) fn page_sizes(sizes: &[PageSize]) -> Vec<Block> {
    let Some(first) = sizes.first() else { return Vec::new() };
    let row = |label: &str, cell: &dyn Fn(&PageSize) -> String| -> Vec<String> {
        [label.to_owned()].into_iter().chain(sizes.iter().map(cell)).collect()
    };
    let mut rows = vec![
        row("page size", &|size| bytes(size.bytes)),
        row("pages touched", &|size| count(size.pages)),
        row("pages written", &|size| count(size.pages_written)),
        row("their bytes never accessed", &|size| bytes(size.wasted_bytes)),
    ];
    for (index, tlb) in first.software_tlb.iter().enumerate() {
        let label = format!("misses of a software TLB of {}", count(tlb.entries));
        rows.push(row(&label, &|size| count(size.software_tlb[index].misses)));
    }
    if !first.segments.is_empty() {
        rows.push(row("segments", &|size| count(size.segments.len() as u64)));
        for (verb, pages) in [("read", (|it| it.pages_read) as fn(&Segment) -> u64), ("dirtied", |it| it.pages_dirtied)]
        {
            let sum = |size: &PageSize| size.segments.iter().map(pages).sum::<u64>();
            let most = |size: &PageSize| size.segments.iter().map(pages).max().unwrap_or(0);
            let mean = |size: &PageSize| sum(size) as f64 / size.segments.len() as f64;
            rows.push(row(&format!("pages {verb} in a segment: mean"), &|size| format!("{:.1}", mean(size))));
            rows.push(row("  most", &|size| count(most(size))));
            rows.push(row("  bytes over all segments", &|size| bytes(sum(size).saturating_mul(size.bytes))));
        }
    }
    vec![Block::Section("Page sizes"), Block::Table(Table { word_columns: 1, last_word_columns: 0, rows })]
}

/// Counts out of `whole`, each with a bar.
fn bars(title: &str, whole: u64, rows: impl IntoIterator<Item = (String, u64)>) -> Option<Block> {
    let row = |(label, value): (String, u64)| {
        let bar = "█".repeat((BAR_WIDTH * value as f64 / whole.max(1) as f64).round() as usize);
        vec![label, count(value), percent(value, whole), bar]
    };
    let rows: Vec<_> = rows.into_iter().map(row).collect();
    (!rows.is_empty()).then(|| table([title, "count", "share", ""], [1, 1], rows))
}

fn labelled<const N: usize>(rows: [(&str, u64); N]) -> [(String, u64); N] {
    rows.map(|(label, value)| (label.to_owned(), value))
}

pub(super) fn lab_cache(cache: CacheCounts) -> Option<Block> {
    let rows = labelled([("hits", cache.hits), ("misses", cache.misses), ("evictions", cache.evictions)]);
    bars(&format!("cache {}, on data records", cache.shape), cache.hits + cache.misses, rows)
}

/// The counts that need no names.
pub(super) fn details(found: &Inspection) -> Vec<Block> {
    let (accesses, records) = (found.accesses, found.records);
    let kinds = labelled([("fetches", records.fetches), ("loads", records.loads), ("stores", records.stores)]);
    let misses = labelled([
        ("first level, code", found.misses.fetch_l1),
        ("first level, data", found.misses.data_l1),
        ("last level", found.misses.last_level),
        ("TLB, 4 KiB pages", found.tlb.misses_4k),
        ("TLB, 2 MiB pages", found.tlb.misses_2m),
    ]);
    let widths = found.widths.iter().flat_map(|width| {
        [("loads", width.loads), ("stores", width.stores)].map(|(kind, n)| (format!("{}-byte {kind}", width.bytes), n))
    });
    let mut blocks = vec![
        Some(Block::Section("Accesses")),
        bars("records in the file", records.fetches + records.loads + records.stores, kinds),
        bars("accesses by width", accesses, widths.filter(|row| row.1 > 0)),
        bars("misses, out of all accesses", accesses, misses),
    ];
    if let Some(order) = found.sequence.as_ref().filter(|_| accesses > 0) {
        let special = labelled([
            ("to another page than the last", order.page_transitions),
            ("in two pages", order.straddles),
            ("loads from an unwritten page", order.unwritten_loads),
        ]);
        let hottest = order.hottest_pages.iter().map(|page| (format!("{:#x}", page.address), page.loads + page.stores));
        let page_caches = order.page_caches.iter().map(|cache| (count(cache.entries), accesses - cache.hits));
        blocks.extend([
            Some(Block::Section("Pages")),
            bars("accesses", accesses, special),
            bars("hottest pages", accesses, hottest),
            histogram("runs on one page, by their length", &order.run_lengths),
            histogram("reuses of a page, by the pages in between", &order.reuse_distances),
            bars("misses of a direct-mapped page cache, by its entries", accesses, page_caches),
        ]);
    }
    blocks.into_iter().flatten().collect()
}

fn histogram(title: &str, buckets: &[Bucket]) -> Option<Block> {
    let label =
        |&Bucket { min, max, .. }| if min == max { count(min) } else { format!("{}–{}", count(min), count(max)) };
    let total = buckets.iter().map(|bucket| bucket.count).sum();
    bars(title, total, buckets.iter().map(|bucket| (label(bucket), bucket.count)))
}
