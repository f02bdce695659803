//! Another command's options, taken on our command line and handed on as they were typed.

use std::marker::PhantomData;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

/// The options of `T` that the user gave. `T` stays the one list of them.
pub(super) struct Forwarded<T> {
    /// Each long name, with its value unless it is a flag.
    pub(super) given: Vec<(String, Option<String>)>,
    options: PhantomData<T>,
}

impl<T: Args> Forwarded<T> {
    /// A parser for `T` alone.
    pub(super) fn parser() -> Command {
        T::augment_args(Command::new("faultline").no_binary_name(true).disable_help_flag(true))
    }

    /// The options as words of a command line.
    pub(super) fn words(&self) -> Vec<String> {
        self.given.iter().map(|(name, value)| word(name, value.as_deref())).collect()
    }
}

/// One option as one word, so that no value can pass for another option.
pub(super) fn word(name: &str, value: Option<&str>) -> String {
    value.map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}"))
}

pub(super) fn is_flag(option: &Arg) -> bool {
    !option.get_action().takes_values()
}

impl<T: Args> FromArgMatches for Forwarded<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for option in Self::parser().get_arguments() {
            let id = option.get_id().as_str();
            let (Some(name), Some(ValueSource::CommandLine)) = (option.get_long(), matches.value_source(id)) else {
                continue;
            };
            for value in matches.get_raw(id).into_iter().flatten() {
                let not_text = || clap::Error::raw(ErrorKind::InvalidUtf8, format!("--{name} must be UTF-8 here"));
                let value = value.to_str().ok_or_else(not_text)?;
                given.push((name.to_owned(), (!is_flag(option)).then(|| value.to_owned())));
            }
        }
        Ok(Self { given, options: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

impl<T: Args> Args for Forwarded<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
