//! Adds the counts of instructions up by function and by line, and names the objects.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::event::{NO_SITE, Site};
use crate::models::{Hierarchy, ObjectKey};
use crate::names::{Label, Names};
use crate::{CodeCosts, CodeLocation, Costs, HUGE_PAGE, HugePages, Level, Object, ObjectKind, PAGE};

const INSTRUCTIONS: usize = 20;

pub(crate) struct Tables {
    pub(crate) total: Costs,
    pub(crate) functions: Vec<CodeCosts>,
    pub(crate) lines: Vec<CodeCosts>,
    pub(crate) instructions: Vec<CodeCosts>,
    pub(crate) code: Vec<CodeCosts>,
    pub(crate) objects: Vec<Object>,
}

/// Rows of code, one for each key. A row is shown as the first code that was added to it.
struct Rows<K> {
    numbers: FxHashMap<K, usize>,
    rows: Vec<CodeCosts>,
}

impl<K: Eq + Hash> Rows<K> {
    fn new() -> Self {
        Self { numbers: FxHashMap::default(), rows: Vec::new() }
    }

    /// Gives the number of the row.
    fn add(&mut self, key: K, at: impl FnOnce() -> CodeLocation, costs: Costs) -> usize {
        let number = *self.numbers.entry(key).or_insert_with(|| {
            self.rows.push(CodeCosts { at: at(), costs: Costs::default() });
            self.rows.len() - 1
        });
        self.rows[number].costs += costs;
        number
    }

    fn ranked(mut self) -> Vec<CodeCosts> {
        self.rows.sort_by_key(|row| row.costs.rank());
        self.rows
    }
}

pub(crate) fn of(hierarchy: &Hierarchy, site_accesses: &[u64], names: &Names) -> Tables {
    let mut sites: Vec<(Site, Costs)> = (0..names.sites() as Site).map(|site| (site, Costs::default())).collect();
    sites.iter_mut().zip(site_accesses).for_each(|((_, costs), &accesses)| costs.accesses = accesses);
    hierarchy.pairs.iter().for_each(|pair| sites[pair.site as usize].1 += pair.costs);
    sites.retain(|(_, costs)| costs.accesses > 0);
    sites.sort_by_key(|(_, costs)| costs.rank());

    let (mut functions, mut lines, mut code, mut culprits) = (Rows::new(), Rows::new(), Rows::new(), Rows::new());
    let (mut total, mut instructions, mut culprit_of) = (Costs::default(), Vec::new(), vec![None; names.sites()]);
    for (site, costs) in sites {
        total += costs;
        let located = names.locate(site);
        let (function, instruction) = (located.function, located.instruction);
        let line = CodeLocation { address: None, ..instruction.clone() };
        let emitted = functions.add(
            (function.function.clone(), function.binary.clone(), function.file.clone()),
            || function.clone(),
            costs,
        );
        let source = line.line.map(|number| lines.add((line.file.clone(), number), || line.clone(), costs));
        code.add((emitted, source), || CodeLocation { function: function.function, ..line.clone() }, costs);
        if site != NO_SITE {
            // Code without a name is blamed by its address.
            let culprit = if line.is_named() { line } else { instruction.clone() };
            culprit_of[site as usize] = Some(culprits.add(culprit.clone(), || culprit, costs));
            instructions.extend((instructions.len() < INSTRUCTIONS).then_some(CodeCosts { at: instruction, costs }));
        }
    }
    let objects = objects(hierarchy, names, &culprit_of, &culprits.rows);
    let functions = if names.knows_code() { functions.ranked() } else { Vec::new() };
    Tables { total, functions, lines: lines.ranked(), instructions, code: code.ranked(), objects }
}

/// `culprit_of` has each site's place in `culprits`.
fn objects(hierarchy: &Hierarchy, names: &Names, culprit_of: &[Option<usize>], culprits: &[CodeCosts]) -> Vec<Object> {
    let (found, touched) = (&hierarchy.objects, hierarchy.objects.pages_by_huge_page());
    let mut costs: Vec<Costs> = found.accesses.iter().map(|&accesses| Costs { accesses, ..Costs::default() }).collect();
    hierarchy.pairs.iter().for_each(|pair| costs[pair.object as usize] += pair.costs);
    let mut ids: Vec<usize> = (0..costs.len()).filter(|&id| costs[id] != Costs::default()).collect();
    let unknown = |id: usize| if let ObjectKey::Unknown(huge_page) = found.keys[id] { Some(huge_page) } else { None };
    ids.sort_by_key(|&id| unknown(id));

    // Unknown huge pages that follow each other are one object.
    let (mut objects, mut object_of) = (Vec::new(), vec![None; costs.len()]);
    for ids in ids.chunk_by(|&one, &next| unknown(one).is_some_and(|page| Some(page + 1) == unknown(next))) {
        let mut sum = Costs::default();
        for &id in ids {
            sum += costs[id];
            object_of[id] = Some(objects.len());
        }
        let (Label { name, kind, allocated_at }, bytes) = match found.keys[ids[0]] {
            ObjectKey::Owned(owner) => (names.label(owner), found.layout.most_bytes(owner)),
            ObjectKey::Part(binary, part) => names.part(binary, part),
            ObjectKey::Unknown(first) => {
                let (start, length) = (first * HUGE_PAGE, ids.len() as u64 * HUGE_PAGE);
                let name = format!("{start:#x}-{:#x}", start + (length - 1));
                (Label { name, kind: ObjectKind::Unknown, allocated_at: None }, sum.first_touches * PAGE)
            }
        };
        let tlb_misses_removed = sum.tlb_misses_4k.saturating_sub(sum.tlb_misses_2m);
        let is_large = bytes >= HUGE_PAGE || kind == ObjectKind::Unknown && ids.len() > 1;
        let huge_pages = is_large.then_some(HugePages { tlb_misses_removed, extra_bytes: 0 });
        objects.push(Object {
            name,
            kind,
            bytes,
            allocated_at,
            costs: sum,
            huge_pages,
            missed_most_by: Default::default(),
        });
    }
    for &(id, huge_page) in &found.huge_pages {
        if let Some(huge) = object_of[id as usize].and_then(|object| objects[object].huge_pages.as_mut()) {
            huge.extra_bytes += HUGE_PAGE - touched[&huge_page] * PAGE;
        }
    }

    let mut blamed: BTreeMap<(usize, usize), Costs> = BTreeMap::new();
    for pair in &hierarchy.pairs {
        if let (Some(object), Some(culprit)) = (object_of[pair.object as usize], culprit_of[pair.site as usize]) {
            *blamed.entry((object, culprit)).or_default() += pair.costs;
        }
    }
    for ((object, culprit), costs) in blamed {
        for (most, level) in objects[object].missed_most_by.iter_mut().zip(Level::ALL) {
            if costs.misses(level) > most.as_ref().map_or(0, |most| most.1) {
                *most = Some((culprits[culprit].at.clone(), costs.misses(level)));
            }
        }
    }
    objects.sort_by_key(|object| object.costs.rank());
    objects
}
