//! Man pages and shell completions. Both are made from the definitions that parse the arguments, so they cannot go
//! stale, and whoever has only the binary has them too.

mod page;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, ValueHint};
use clap_complete::Shell;

use super::Cli;
use crate::output::{self, Usage};

const MAN_EXAMPLES: &str = "\
Examples:
  faultline man stat | man -l -                read one page
  faultline man -o ~/.local/share/man/man1     install them all";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(faultline completions bash)         in ~/.bashrc
  source <(faultline completions zsh)          in ~/.zshrc, after compinit
  faultline completions fish | source          in ~/.config/fish/config.fish";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a man page, or write them all into a folder
    #[command(after_help = MAN_EXAMPLES)]
    Man {
        /// The command whose page to print, such as `stat` or `memory save` [default: faultline's own page]
        #[arg(value_name = "COMMAND", conflicts_with = "output")]
        words: Vec<String>,
        /// Write every page into this folder
        #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        output: Option<PathBuf>,
    },
    /// Print the script that makes a shell complete faultline's arguments
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell
        shell: Shell,
    },
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut faultline = Cli::command().disable_help_subcommand(true);
        faultline.build();
        match self {
            Self::Man { output: Some(folder), .. } => {
                std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
                write_pages(&faultline, &folder)?;
            }
            Self::Man { words, .. } => output::print(page::render(find(&faultline, &words)?)?)?,
            Self::Completions { shell } => {
                // The generator panics if it cannot write, so it gets a buffer and not a pipe that may close.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut faultline, "faultline", &mut script);
                output::print(script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn find<'a>(faultline: &'a clap::Command, words: &[String]) -> Result<&'a clap::Command, Usage> {
    words.iter().try_fold(faultline, |parent, word| {
        let name = parent.get_bin_name().unwrap_or(parent.get_name());
        parent.find_subcommand(word).ok_or_else(|| Usage(format!("`{name}` has no command `{word}`; see `{name} -h`")))
    })
}

fn write_pages(command: &clap::Command, folder: &Path) -> Result<()> {
    let roff = page::render(command)?;
    output::Draft::create_public(&folder.join(format!("{}.1", page::name(command))))?
        .write(|file| Ok(file.write_all(&roff)?))?;
    command.get_subcommands().filter(|child| !child.is_hide_set()).try_for_each(|child| write_pages(child, folder))
}
