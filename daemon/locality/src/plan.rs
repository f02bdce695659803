//! The events of a packed trace's block, worked out at its first run: its sites are looked up, and its fetches joined by
//! cache line.

use faultline_trace::packed::{Defined, Kind, Record};

use crate::cache::TLB_WAYS;
use crate::event::{Event, NO_SITE, Site};
use crate::names::Names;
use crate::{Options, PAGE};

/// Events are written this many at a time, which spares most branches on their count.
pub(crate) const GROUP: usize = 4;
/// A block with more events goes a record at a time.
pub(crate) const MOST_PLANNED: usize = 1024;

/// Events whose addresses are still to have a variable added.
#[derive(Clone, Copy, Default)]
pub(crate) struct Group {
    pub(crate) events: [Event; GROUP],
    pub(crate) variables: [u32; GROUP],
}

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) first_group: u32,
    pub(crate) events: u32,
    pub(crate) first_variable: u32,
    pub(crate) variables: u32,
    /// [`Plan::NONE`] has more than any run is allowed.
    pub(crate) accesses: u32,
    /// The site that it leaves for what follows.
    pub(crate) last_site: Site,
    /// Whether it has data before its first fetch. It is then planned for when no fetch came before it.
    pub(crate) leads_with_data: bool,
    pub(crate) is_tried: bool,
    pub(crate) runs: u64,
}

impl Plan {
    pub(crate) const NONE: Self = Self {
        first_group: 0,
        events: 0,
        first_variable: 0,
        variables: 0,
        accesses: u32::MAX,
        last_site: NO_SITE,
        leads_with_data: false,
        is_tried: false,
        runs: 0,
    };
}

/// The plans of the known blocks, by their numbers.
pub(crate) struct Plans {
    pub(crate) generation: u64,
    pub(crate) plans: Vec<Plan>,
    pub(crate) groups: Vec<Group>,
    /// The block, kind, size and site of each planned record.
    records: Vec<(u32, Kind, u32, Site)>,
    line_bytes: u64,
    skips_fetches: bool,
    /// Whether no model needs the order of fetches and data but for an LRU TLB.
    joins_across_data: bool,
}

impl Plans {
    pub(crate) fn new(options: &Options, skips_fetches: bool) -> Self {
        Self {
            generation: 0,
            plans: Vec::new(),
            groups: Vec::new(),
            records: Vec::new(),
            line_bytes: options.caches.l1.line_bytes(),
            skips_fetches,
            joins_across_data: !options.with_sequence && options.page_sizes.is_empty(),
        }
    }

    /// Plans the block `number`, unless it must go a record at a time.
    #[cold]
    pub(crate) fn add(
        &mut self,
        number: usize,
        Defined { block, first_variable, accesses, .. }: &Defined,
        names: &mut Names,
    ) {
        self.plans[number].is_tried = true;
        let steps = block.steps();
        if steps.is_empty() || steps.iter().any(|step| step.kind == Kind::Fetch && step.address.variable != 0) {
            return;
        }
        let (mut events, mut site): (Vec<(Event, u32)>, _) = (Vec::new(), NO_SITE);
        for step in steps {
            let record = Record { kind: step.kind, address: step.address.offset, size: step.size.into() };
            if step.kind == Kind::Fetch {
                site = names.site(record.address);
            }
            self.records.push((number as u32, step.kind, step.size, site));
            let event = Event::new(record, record.accesses(), site);
            match (step.kind, usize::from(step.address.variable)) {
                (Kind::Fetch, _) if self.skips_fetches || record.size == 0 => {}
                (Kind::Fetch, _) if event.is_within(PAGE) => self.add_fetch(record, site, &mut events),
                (_, 0) => events.push((event, 0)),
                (_, variable) => events.push((event, (first_variable + variable - 1) as u32)),
            }
        }
        if events.len() > MOST_PLANNED {
            return;
        } else if self.joins_across_data {
            self.join_across_data(&mut events);
        }
        self.plans[number] = Plan {
            first_group: self.groups.len() as u32,
            events: events.len() as u32,
            first_variable: *first_variable as u32,
            variables: block.variables() as u32,
            accesses: *accesses as u32,
            last_site: site,
            leads_with_data: steps[0].kind != Kind::Fetch,
            is_tried: true,
            runs: 0,
        };
        self.groups.extend(events.chunks(GROUP).map(|events| {
            let mut group = Group::default();
            (0..).zip(events).for_each(|(lane, &planned)| (group.events[lane], group.variables[lane]) = planned);
            group
        }));
    }

    /// Adds a fetch that lies in one page, as an event for each line. It joins one that ends where it starts.
    fn add_fetch(&self, Record { kind, mut address, mut size }: Record, site: Site, events: &mut Vec<(Event, u32)>) {
        let mut accesses = Record { kind, address, size }.accesses();
        while size > 0 {
            let part = size.min(self.line_bytes - address % self.line_bytes);
            match events.last_mut().filter(|(before, _)| self.leads_to(*before, address)) {
                Some((before, _)) => before.extend(part, accesses),
                None => events.push((Event::new(Record { kind, address, size: part }, accesses, site), 0)),
            }
            (address, size, accesses) = (address.wrapping_add(part), size - part, 0);
        }
    }

    /// Whether `before` is a fetch that ends at `address`, and in its line.
    fn leads_to(&self, before: Event, address: u64) -> bool {
        let goes_on = before.address.wrapping_add(u64::from(before.reach) + 1) == address;
        before.is_fetch() && before.is_within(self.line_bytes) && goes_on && !address.is_multiple_of(self.line_bytes)
    }

    /// Joins fetches of one line despite the data between them, where another fetch from their page follows soon.
    ///
    /// No count changes. The cache for code sees no data. In the TLB, too few pages come in between for that of the code
    /// to be replaced, and the fetch that follows puts it in its right place again.
    fn join_across_data(&self, events: &mut Vec<(Event, u32)>) {
        let fetches: Vec<usize> = (0..events.len()).filter(|&index| events[index].0.is_fetch()).collect();
        let Some((&first, later)) = fetches.split_first() else { return };
        let (mut kept, mut is_joined) = (first, vec![false; events.len()]);
        for pair in later.windows(2) {
            let (fetch, next) = (events[pair[0]].0, events[pair[1]].0);
            let is_followed = next.address / PAGE == fetch.address / PAGE && pair[1] - kept <= TLB_WAYS as usize;
            if is_followed && fetch.is_within(self.line_bytes) && self.leads_to(events[kept].0, fetch.address) {
                events[kept].0.extend(u64::from(fetch.reach) + 1, fetch.accesses());
                is_joined[pair[0]] = true;
            } else {
                kept = pair[0];
            }
        }
        let mut is_joined = is_joined.into_iter();
        events.retain(|_| is_joined.next() == Some(false));
    }

    /// Forgets the plans, after giving `count` the kind, size and site of each record, and how often it has run.
    pub(crate) fn retire(&mut self, mut count: impl FnMut(Kind, u64, Site, u64)) {
        for (number, kind, size, site) in self.records.drain(..) {
            count(kind, size.into(), site, self.plans[number as usize].runs);
        }
        self.plans.clear();
        self.groups.clear();
    }
}
