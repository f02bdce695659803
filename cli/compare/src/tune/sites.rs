//! From a survey of a program's mappings to the ones that are worth huge pages, and the code that makes them.

use std::collections::BTreeMap;

use faultline_host::huge_page_size;
use faultline_process::advice::SurveyedMapping;
use faultline_results::tuning::{BSS, Site};

/// A site with less than this share of the chosen memory is not worth a change to the program.
const LEAST_SHARE: f64 = 0.02;

/// Whether a mapping fills at least one huge page, and huge pages would at most double its memory.
pub(super) fn is_dense(mapping: &SurveyedMapping) -> bool {
    mapping.touched_bytes >= huge_page_size() as u64 && mapping.bytes_if_huge <= 2 * mapping.touched_bytes
}

/// The sites of the mappings that are `wanted`, with those mappings. The site with the most memory comes first.
pub(super) fn choose(
    survey: &[SurveyedMapping],
    wanted: fn(&SurveyedMapping) -> bool,
) -> (Vec<Site>, Vec<&SurveyedMapping>) {
    let mut by_place = BTreeMap::<_, (Vec<&SurveyedMapping>, usize)>::new();
    for mapping in survey {
        let place = match &mapping.site {
            Some(frame) => (frame.function.as_str(), frame.file.as_ref(), frame.line),
            None => (if mapping.is_bss { BSS } else { "[unknown]" }, None, None),
        };
        let (chosen, sparse) = by_place.entry(place).or_default();
        match wanted(mapping) {
            true => chosen.push(mapping),
            false => *sparse += usize::from(mapping.bytes_if_huge > 2 * mapping.touched_bytes),
        }
    }
    let touched = |mappings: &[&SurveyedMapping]| mappings.iter().map(|mapping| mapping.touched_bytes).sum::<u64>();
    let least_bytes = by_place.values().map(|(chosen, _)| touched(chosen)).sum::<u64>() as f64 * LEAST_SHARE;
    let mut places: Vec<_> =
        by_place.into_iter().filter(|(_, (chosen, _))| touched(chosen) as f64 > least_bytes).collect();
    places.sort_by_key(|(_, (chosen, _))| std::cmp::Reverse(touched(chosen)));
    let sites = places.iter().map(|&((function, file, line), (ref chosen, sparse_mappings))| Site {
        function: function.to_owned(),
        file: file.cloned(),
        line,
        mappings: chosen.len(),
        sparse_mappings,
        largest_bytes: chosen.iter().map(|mapping| mapping.key.size_bytes).max().unwrap_or(0),
    });
    (sites.collect(), places.into_iter().flat_map(|(_, (chosen, _))| chosen).collect())
}

/// The most memory that huge pages in every mapping would add at one time.
pub(super) fn growth_if_all_huge(survey: &[SurveyedMapping]) -> u64 {
    let mut freed_before = vec![0; survey.len()];
    let (mut now, mut most) = (0, 0);
    for (index, mapping) in survey.iter().enumerate() {
        let growth = mapping.bytes_if_huge.saturating_sub(mapping.touched_bytes);
        now = now - freed_before[index] + growth;
        most = most.max(now);
        if let Some(freed) = freed_before.get_mut(mapping.lived_until) {
            *freed += growth;
        }
    }
    most
}

#[cfg(test)]
mod tests {
    use faultline_account::Frame;
    use faultline_process::advice::MappingKey;

    use super::*;

    fn mapping(function: &str, touched: u64, if_huge: u64, lived_until: usize) -> SurveyedMapping {
        let [touched_bytes, bytes_if_huge] = [touched, if_huge].map(|pages| pages * huge_page_size() as u64);
        let site = Some(Frame { function: function.to_owned(), ..Frame::default() });
        let key = MappingKey { size_bytes: bytes_if_huge, ordinal: 0 };
        SurveyedMapping { key, is_bss: false, site, touched_bytes, bytes_if_huge, lived_until }
    }

    #[test]
    fn only_dense_mappings_that_matter_are_chosen() {
        let survey = [("arena", 4, 900), ("arena", 100, 100), ("table", 300, 310), ("buffer", 2, 2), ("heap", 9, 90)];
        let survey = survey.map(|(function, touched, if_huge)| mapping(function, touched, if_huge, usize::MAX));
        let (sites, chosen) = choose(&survey, is_dense);
        let sites: Vec<_> = sites.iter().map(|site| (site.function.as_str(), site.sparse_mappings)).collect();
        assert_eq!((sites, chosen), (vec![("table", 0), ("arena", 1)], vec![&survey[2], &survey[1]]));
    }

    #[test]
    fn growth_counts_only_mappings_that_live_together() {
        let survey = [mapping("a", 1, 11, usize::MAX), mapping("b", 1, 101, 2), mapping("b", 1, 51, 3)];
        assert_eq!(growth_if_all_huge(&survey), 110 * huge_page_size() as u64);
    }
}
