//! What to compare and for how long: the arms that `--vary` and the commands make, and the budget.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use clap::{Arg, FromArgMatches};
use faultline_account::text::shell_word;
use faultline_report::comparison::Setup;
use serde::{Deserialize, Serialize};

use super::forwarded::{Forwarded, is_flag, word};
use crate::options::ReplayArgs;
use crate::output::Usage;

const MOST_ARMS: usize = 64;
/// Stands between one command and the next.
const NEXT_COMMAND: &str = ":::";
/// How many jobs a process runs when the caches vary. The last is timed, and the others fill the caches.
const CACHE_JOBS: &str = "4";

/// Everything about a comparison but its trace. A sweep resumes only under an equal plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) arms: Vec<Setup>,
    /// The most rounds.
    pub(super) runs: usize,
    /// The time for the warm-up and the rounds.
    pub(super) time_ns: Option<u64>,
    /// The rounds that run even if that time is spent.
    pub(super) fewest_rounds: usize,
    /// The half-width at which an interval is tight, in parts per million.
    pub(super) precision_ppm: u32,
    pub(super) probed_runs: usize,
    /// Further options for `stat`.
    pub(super) stat_options: Vec<String>,
    pub(super) seed: Option<u64>,
}

impl Plan {
    pub(super) fn varies_thp(&self) -> bool {
        self.arms.iter().any(|arm| arm.settings.contains_key("thp"))
    }
}

/// One `--vary`.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    option: String,
    values: Vec<String>,
}

impl Axis {
    /// Reads `OPTION=VALUE,VALUE`. A bare `OPTION` is a flag, off and on.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (option, values) = text.split_once('=').unwrap_or((text, "off,on"));
        let option = option.trim().trim_start_matches('-').to_owned();
        let values: Vec<String> = values.split(',').map(|value| value.trim().to_owned()).collect();
        if option.is_empty() || values.iter().any(String::is_empty) {
            return Err("write an option and its values, like thp=none,madvise".to_owned());
        }
        Ok(Self { option, values })
    }

    fn thp(values: [&str; 2]) -> Self {
        Self { option: "thp".to_owned(), values: values.map(String::from).to_vec() }
    }
}

/// A value for each varied option, in the order of the axes.
type Point<'a> = Vec<(&'a str, &'a str)>;

/// The arms that replay a trace.
pub(super) fn replay_arms(axes: &[Axis], fixed: &Forwarded<ReplayArgs>) -> Result<Vec<Setup>> {
    let parser = Forwarded::<ReplayArgs>::parser();
    let fixed_value = |name: &str| fixed.given.iter().find(|(given, _)| given == name).map(|(_, value)| value);
    let mut axes = if axes.is_empty() { vec![Axis::thp(["none", "madvise"])] } else { axes.to_vec() };
    for axis in &mut axes {
        axis.option = axis.option.replace('_', "-");
        let option = &axis.option;
        let clash = format!("{option} cannot both vary and be fixed by --{option}; say what should vary with --vary");
        ensure!(fixed_value(option).is_none(), Usage(clash));
    }
    let mut arms = Vec::new();
    for point in grid(&axes, 1)? {
        let mut arguments = fixed.words();
        for &(name, value) in &point {
            let Some(option) = parser.get_arguments().find(|option| option.get_long() == Some(name)) else {
                let known: Vec<&str> = parser.get_arguments().filter_map(Arg::get_long).collect();
                bail!(Usage(format!("a replay has no option {name}; these can vary: {}", known.join(", "))));
            };
            arguments.extend(setting(option, name, value)?);
        }
        let varies = |name: &str| axes.iter().any(|axis| axis.option == name);
        if varies("cache") && !varies("repeat") && fixed_value("repeat").is_none() {
            arguments.push(word("repeat", Some(CACHE_JOBS)));
        }
        parse_replay(&arguments)?;
        let value = |name: &str| arguments.iter().find_map(|given| given.strip_prefix(&word(name, Some(""))));
        let file = |name: &str| std::fs::canonicalize(value(name)?).ok();
        let feedback = "--save onto the file of --restore would start each run from the one before";
        ensure!(file("save").is_none() || file("save") != file("restore"), Usage(feedback.to_owned()));
        let thp = value("thp").unwrap_or("madvise").to_owned();
        arms.push(Setup { name: name(&point), settings: settings(&point), arguments, thp });
    }
    distinguish(arms)
}

/// An arm's options, checked as `replay` will check them.
pub(super) fn parse_replay(arguments: &[String]) -> Result<ReplayArgs> {
    let matches = Forwarded::<ReplayArgs>::parser().try_get_matches_from(arguments);
    let parsed = matches.and_then(|matches| ReplayArgs::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        Usage(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().trim_end().to_owned())
    })?;
    parsed.spec()?;
    Ok(parsed)
}

/// The word that gives `option` this value, if it takes one to.
fn setting(option: &Arg, name: &str, value: &str) -> Result<Option<String>> {
    Ok(match value {
        "default" => None,
        _ if !is_flag(option) => Some(word(name, Some(value))),
        "on" | "true" | "yes" | "1" => Some(word(name, None)),
        "off" | "false" | "no" | "0" => None,
        _ => bail!(Usage(format!("--{name} is a flag, and cannot be {value}; write --vary {name}=off,on"))),
    })
}

/// The arms that run the commands in `words`.
pub(super) fn command_arms(axes: &[Axis], words: &[String]) -> Result<Vec<Setup>> {
    let commands: Vec<&[String]> = words.split(|word| word == NEXT_COMMAND).collect();
    let empty = format!("{NEXT_COMMAND} needs a command on each side");
    ensure!(commands.iter().all(|command| !command.is_empty()), Usage(empty));
    let axes = if axes.is_empty() && commands.len() == 1 { vec![Axis::thp(["none", "system"])] } else { axes.to_vec() };
    for Axis { option, values } in &axes {
        if option == "thp" {
            let advice = "a command's thp is none or system, since only the program can advise its own memory";
            ensure!(values.iter().all(|value| value == "none" || value == "system"), Usage(advice.to_owned()));
        } else {
            let advice = format!("to vary {option} in a command, write {{{option}}} where its value goes");
            ensure!(words.iter().any(|word| word.contains(&format!("{{{option}}}"))), Usage(advice));
        }
    }
    let points = grid(&axes, commands.len())?;
    let mut arms = Vec::new();
    for (command, point) in commands.iter().flat_map(|command| points.iter().map(move |point| (command, point))) {
        let fill = |word: &String| {
            point.iter().fold(word.clone(), |word, (option, value)| word.replace(&format!("{{{option}}}"), value))
        };
        let shown = command.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ");
        let name = match (commands.len(), point.len()) {
            (1, _) => name(point),
            (_, 0) => shown,
            _ => format!("{shown} ({})", name(point)),
        };
        let settings = settings(point);
        let thp = settings.get("thp").map_or("system", String::as_str).to_owned();
        arms.push(Setup { name, settings, arguments: command.iter().map(fill).collect(), thp });
    }
    distinguish(arms)
}

/// Every combination of the axes' values. Each will make `copies` arms.
fn grid(axes: &[Axis], copies: usize) -> Result<Vec<Point<'_>>> {
    let arms = axes.iter().fold(copies, |arms, axis| arms.saturating_mul(axis.values.len()));
    ensure!(arms <= MOST_ARMS, Usage(format!("that makes {arms} arms, and the limit is {MOST_ARMS}")));
    let mut points = vec![Point::new()];
    for (index, Axis { option, values }) in axes.iter().enumerate() {
        let twice = format!("{option} is varied twice; give all its values to one --vary");
        ensure!(axes[..index].iter().all(|earlier| earlier.option != *option), Usage(twice));
        let mut longer = Vec::new();
        for point in &points {
            longer.extend(values.iter().map(|value| [&point[..], &[(option.as_str(), value.as_str())]].concat()));
        }
        points = longer;
    }
    Ok(points)
}

fn name(point: &Point) -> String {
    match point[..] {
        [(_, value)] => value.to_owned(),
        _ => point.iter().map(|(option, value)| format!("{option}={value}")).collect::<Vec<_>>().join(" "),
    }
}

fn settings(point: &Point) -> BTreeMap<String, String> {
    point.iter().map(|&(option, value)| (option.to_owned(), value.to_owned())).collect()
}

/// Numbers the names that repeat: `none`, `none#2`.
fn distinguish(mut arms: Vec<Setup>) -> Result<Vec<Setup>> {
    let advice = "a comparison needs two arms; give --vary two values, or one value twice to test the noise";
    ensure!(arms.len() >= 2, Usage(advice.to_owned()));
    let mut seen: HashMap<String, usize> = HashMap::new();
    for arm in &mut arms {
        while let times @ 2.. = *seen.entry(arm.name.clone()).and_modify(|times| *times += 1).or_insert(1) {
            arm.name += &format!("#{times}");
        }
    }
    Ok(arms)
}
