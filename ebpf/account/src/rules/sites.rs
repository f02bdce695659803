//! Which frame of a stack asked for memory or touched it: the innermost that is the program's own.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::file::RuleSet;
use super::{Matches, Rule, Rules, spellings};
use crate::{Frame, SiteMatch, Source};

static ROLES: LazyLock<RuleSet> = LazyLock::new(|| RuleSet::built_in(include_str!("sites.toml")));

/// What a frame is to the search for a site. `sites.toml` describes each.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Program,
    Script,
    Package,
    Runtime,
    Library,
    Allocator,
    Arena,
}

impl Rules {
    pub(super) fn role(&self, frame: &Frame, spellings: &[Cow<'_, str>], phase_rule: Option<&Rule>) -> Role {
        let is = |role: &str, spellings: &[Cow<'_, str>]| {
            ROLES.rules.iter().any(|rule| rule.phase == role && rule.matches(spellings, frame))
        };
        // A program's `<Matrix as core::ops::Add>::add` is not the standard library's.
        let home = [spellings::home(&frame.function).into()];
        let is_skipped = || self.user.skips.iter().any(|rule| rule.matches(spellings, frame));
        if frame.binary == Frame::PYTHON {
            match phase_rule {
                Some(rule) if rule.phase == "alloc" => Role::Allocator,
                _ if is_skipped() || frame.file.is_none() => Role::Library,
                _ if is("python", spellings) && !is("package", spellings) => Role::Runtime,
                _ if is("package", spellings) => Role::Package,
                _ => Role::Script,
            }
        } else if is("arena", spellings) {
            Role::Arena
        } else if is("allocator", spellings) || phase_rule.is_some_and(|rule| rule.phase == "alloc") {
            Role::Allocator
        } else if is("library", &home) || is_skipped() {
            Role::Library
        } else if is("runtime", &home) {
            Role::Runtime
        } else {
            Role::Program
        }
    }

    /// The site of a stack, if it has a frame. `frames` go from the innermost out.
    pub fn site(frames: &[Matches]) -> Option<SiteMatch> {
        let allocator = frames.iter().rposition(|frame| matches!(frame.role, Role::Allocator | Role::Arena));
        let first = |role| (allocator.unwrap_or(0)..frames.len()).find(|&depth| frames[depth].role == role);
        // What a script calls is seldom its author's to change.
        let own = [Role::Script, Role::Package, Role::Program, Role::Runtime].into_iter().find_map(first);
        let depth = own.or(allocator).or(frames.len().checked_sub(1))?;
        let passes = |role| frames[..=depth].iter().any(|frame| frame.role == role);
        let source = match allocator {
            _ if passes(Role::Arena) => Source::Arena,
            Some(_) => Source::Allocator,
            None if passes(Role::Runtime) || passes(Role::Script) || passes(Role::Package) => Source::Arena,
            None => Source::Direct,
        };
        Some(SiteMatch { depth: depth as u32, source })
    }
}
