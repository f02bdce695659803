//! What to compare: the arms that `--vary` and the commands make.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Result, bail, ensure};
use clap::{Arg, FromArgMatches};
use faultline_account::text::shell_line;
use faultline_compare::{Recipe, Replay};
use faultline_process::advice::{Advice, Launch, Scope};
use faultline_results::Setup;

use super::forwarded::{Forwarded, is_flag, word};
use super::judging::RunArgs;
use crate::options::ReplayArgs;
use crate::output::Usage;

const MOST_ARMS: usize = 64;
/// Stands between one command and the next.
const NEXT_COMMAND: &str = ":::";
/// How many jobs a process runs when the caches vary. The last is timed, and the others fill the caches.
const CACHE_JOBS: &str = "4";

const HOW_TO_VARY: &str = "write an option and its values, like thp=none,madvise";
/// Marks a name as an environment variable's, where its capitals do not.
const VARIABLE_MARK: &str = "env:";

/// One `--vary`.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    option: String,
    values: Vec<String>,
}

impl Axis {
    /// Reads `OPTION=VALUE,VALUE`, where `\,` is a comma in a value. A bare `OPTION` is a flag, off and on.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (option, values) = text.split_once('=').unwrap_or((text, "off,on"));
        let option = option.trim().trim_start_matches('-').to_owned();
        if option.is_empty() {
            return Err(HOW_TO_VARY.to_owned());
        }
        // No argument can hold a zero byte.
        let values = values.replace("\\,", "\0");
        Ok(Self { option, values: values.split(',').map(|value| value.trim().replace('\0', ",")).collect() })
    }

    pub(super) fn thp(values: [&str; 2]) -> Self {
        Self { option: "thp".to_owned(), values: values.map(String::from).to_vec() }
    }
}

/// A value for each varied option, in the order of the axes.
type Point<'a> = Vec<(&'a str, &'a str)>;

/// The arms that replay a trace.
pub(super) fn replay_arms(axes: &[Axis], fixed: &Forwarded<ReplayArgs>, runs: &RunArgs) -> Result<Vec<Recipe>> {
    let parser = Forwarded::<ReplayArgs>::parser();
    let options = || parser.get_arguments().filter(|option| !option.is_hide_set());
    let fixed_value = |name: &str| fixed.given.iter().find(|(given, _)| given == name).map(|(_, value)| value);
    let mut axes = if axes.is_empty() { vec![Axis::thp(["none", "madvise"])] } else { axes.to_vec() };
    for axis in &mut axes {
        axis.option = axis.option.replace('_', "-");
        let option = &axis.option;
        ensure!(!axis.values.contains(&String::new()), Usage(format!("a value of {option} is empty; {HOW_TO_VARY}")));
        let clash = format!("{option} cannot both vary and be fixed by --{option}; say what should vary with --vary");
        ensure!(fixed_value(option).is_none(), Usage(clash));
    }
    let mut arms = Vec::new();
    for point in grid(&axes, 1)? {
        let mut arguments = fixed.words();
        for &(name, value) in &point {
            let Some(option) = options().find(|option| option.get_long() == Some(name)) else {
                let known: Vec<&str> = options().filter_map(Arg::get_long).collect();
                bail!(Usage(format!("a replay has no option {name}; these can vary: {}", known.join(", "))));
            };
            arguments.extend(setting(option, name, value)?);
        }
        let varies = |name: &str| axes.iter().any(|axis| axis.option == name);
        if varies("cache") && !varies("repeat") && fixed_value("repeat").is_none() {
            arguments.push(word("repeat", Some(CACHE_JOBS)));
        }
        let replay = parse_replay(&arguments)?;
        let [save, restore] = [&replay.save, &replay.restore].map(|path| path.as_ref()?.canonicalize().ok());
        let feedback = "--save onto the file of --restore would start each run from the one before";
        ensure!(save.is_none() || save != restore, Usage(feedback.to_owned()));
        let thp = serde_json::from_value(serde_json::to_value(replay.spec.thp)?)?;
        let setup = Setup { name: name(&point), settings: settings(&point), arguments, thp, ..Setup::default() };
        arms.push(
            runs.apply(Recipe { setup, replay: Some(replay), ..Recipe::default() }, |script| fill_text(script, &point)),
        );
    }
    distinguish(arms)
}

/// An arm's options, checked as `replay` will check them.
fn parse_replay(arguments: &[String]) -> Result<Replay> {
    let matches = Forwarded::<ReplayArgs>::parser().try_get_matches_from(arguments);
    let parsed = matches.and_then(|matches| ReplayArgs::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        Usage(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().trim_end().to_owned())
    })?;
    parsed.replay()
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
pub(super) fn command_arms(axes: &[Axis], words: &[OsString], runs: &RunArgs) -> Result<Vec<Recipe>> {
    let commands: Vec<&[OsString]> = words.split(|word| word == NEXT_COMMAND).collect();
    let empty = format!("{NEXT_COMMAND} needs a command on each side");
    ensure!(commands.iter().all(|command| !command.is_empty()), Usage(empty));
    let texts = words.iter().map(|word| word.to_string_lossy()).chain(runs.scripts().map(Into::into));
    let variables = variables(axes, &texts.collect::<Vec<_>>().join(" "))?;
    let points = grid(axes, commands.len())?;
    let advises = points.iter().flatten().any(|&setting| setting == ("thp", "madvise"));
    let mut arms = Vec::new();
    for (command, point) in commands.iter().flat_map(|command| points.iter().map(move |point| (command, point))) {
        let shown = shell_line(*command);
        let name = match (commands.len(), point.len()) {
            (1, _) => name(point),
            (_, 0) => shown,
            _ => format!("{shown} ({})", name(point)),
        };
        let settings = settings(point);
        let thp = settings.get("thp").map_or("system", String::as_str).to_owned();
        let (set, filled): (Point, Point) = point.iter().partition(|(option, _)| variables.contains_key(option));
        let set = set.iter().filter(|(_, value)| *value != "default");
        let launch = Launch {
            environment: set.map(|(option, value)| (variables[option].to_owned(), (*value).to_owned())).collect(),
            denies_huge_pages: thp == "none",
            advice: advises.then(|| Advice { scope: Scope::All, is_sham: thp != "madvise" }),
        };
        // A word that an empty value leaves empty goes, as in a shell.
        let words = command.iter().map(|word| (word, OsString::from_vec(fill(word.as_bytes(), &filled))));
        let words: Vec<OsString> =
            words.filter(|(word, filled)| word.is_empty() || !filled.is_empty()).map(|(_, filled)| filled).collect();
        let arguments = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let setup = Setup { name, settings, arguments, thp, ..Setup::default() };
        arms.push(
            runs.apply(Recipe { setup, words, launch, ..Recipe::default() }, |script| fill_text(script, &filled)),
        );
    }
    distinguish(arms)
}

/// Whether `words` hold one command, which `thp` varies for if nothing else does.
pub(super) fn is_one_command(words: &[OsString]) -> bool {
    !words.iter().any(|word| word == NEXT_COMMAND)
}

/// Checks a command's axes, and gives the variable that each stands for if it is one. `text` is all that can be filled.
fn variables<'a>(axes: &'a [Axis], text: &str) -> Result<HashMap<&'a str, &'a str>> {
    let mut variables = HashMap::new();
    for Axis { option, values } in axes {
        // In `${NAME}` the braces are the shell's.
        let has_place = text.replace(&format!("${{{option}}}"), "").contains(&format!("{{{option}}}"));
        let is_capitals = !option.contains(|letter: char| letter.is_lowercase());
        match option.strip_prefix(VARIABLE_MARK).filter(|name| !name.is_empty()) {
            Some(name) => drop(variables.insert(option.as_str(), name)),
            None if is_capitals && !has_place => drop(variables.insert(option.as_str(), option.as_str())),
            None if option == "thp" => {
                let is_known = |value: &String| ["none", "system", "madvise"].contains(&value.as_str());
                ensure!(values.iter().all(is_known), Usage("a command's thp is none, system or madvise".to_owned()));
            }
            None => ensure!(
                text.contains(&format!("{{{option}}}")),
                Usage(format!(
                    "to vary {option} in a command, write {{{option}}} where its value goes; \
                     for an environment variable of that name, write --vary {VARIABLE_MARK}{option}=…"
                ))
            ),
        }
    }
    Ok(variables)
}

/// `word` with each `{option}` replaced by its value. A value is never searched in turn.
fn fill(mut word: &[u8], point: &Point) -> Vec<u8> {
    let mut filled = Vec::new();
    while let Some((&byte, after)) = word.split_first() {
        let found = point.iter().find_map(|(option, value)| {
            Some((value.as_bytes(), word.strip_prefix(format!("{{{option}}}").as_bytes())?))
        });
        match found {
            Some((value, _)) => filled.extend(value),
            None => filled.push(byte),
        }
        word = found.map_or(after, |(_, rest)| rest);
    }
    filled
}

fn fill_text(text: &str, point: &Point) -> String {
    String::from_utf8_lossy(&fill(text.as_bytes(), point)).into_owned()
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
        [(_, "")] => "(empty)".to_owned(),
        [(_, value)] => value.to_owned(),
        _ => point.iter().map(|(option, value)| format!("{option}={value}")).collect::<Vec<_>>().join(" "),
    }
}

fn settings(point: &Point) -> BTreeMap<String, String> {
    point.iter().map(|&(option, value)| (option.to_owned(), value.to_owned())).collect()
}

/// Numbers the names that repeat: `none`, `none#2`.
fn distinguish(mut arms: Vec<Recipe>) -> Result<Vec<Recipe>> {
    let advice = "a comparison needs two arms; give --vary two values, or one value twice to test the noise";
    ensure!(arms.len() >= 2, Usage(advice.to_owned()));
    let mut seen: HashMap<String, usize> = HashMap::new();
    for Recipe { setup: arm, .. } in &mut arms {
        while let times @ 2.. = *seen.entry(arm.name.clone()).and_modify(|times| *times += 1).or_insert(1) {
            arm.name += &format!("#{times}");
        }
    }
    Ok(arms)
}
