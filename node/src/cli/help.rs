//! The examples at the end of each `--help`.

pub const RETE: &str = "Examples:
  rete example traffic
  rete run rules.clp --input Sighting=sightings.csv
  rete help run";
pub const RUN: &str = "Examples:
  rete run rete.toml
  rete run rules.clp --input Camera=cameras.csv --input Sighting=sightings.csv
  rete run rules.clp --input events.jsonl.gz --sort --emit Jam=jams.csv
  rete run rules.clp --input 'Reading=mqtt://broker/plant/#' --sink Alert=https://host/hook
  rete run rules.clp --input Sighting=sightings.csv --trace=queue,jam-starts --profile
  rete run rules.clp --input Sighting=- --peer http://127.0.0.1:7700";
pub const CHECK: &str = "Example:
  rete check templates.clp rules.clp";
pub const TEST: &str = "Examples:
  rete test
  rete test rules.test.toml --only 'two countries'
  rete test rules/ --junit results.xml";
pub const FUNCTIONS: &str = "Examples:
  rete functions
  rete functions regex";
pub const GRAPH: &str = "Examples:
  rete graph rules.clp --plan rule
  rete graph rules.clp --format dot | dot -Tsvg > rules.svg";
pub const DEPLOY: &str = "Examples:
  rete deploy rules.clp --name roads --input Camera=cameras.csv
  rete deploy rules.clp --name plant --input 'Reading=mqtts://me@broker/plant/#' --sink Alert=https://host/hook
  rete deploy better-rules.clp --name plant --dry-run
  rete deploy rules.clp --name plant --remove-sink Alert --reset lateness";
pub const ROLLBACK: &str = "Example:
  rete rollback roads";
pub const SHOW: &str = "Example:
  rete show roads > rules.clp";
pub const UNDEPLOY: &str = "Example:
  rete undeploy roads";
pub const FEED: &str = "Examples:
  rete feed roads --replace Stolen --input Stolen=stolen.csv
  rete feed payments --wait --input Payment=-
  rete feed roads --input Sighting=sightings.csv --rejects rejects.jsonl";
pub const WATCH: &str = "Examples:
  rete watch roads --json --from 120
  rete watch roads --csv Jam --no-follow
  rete watch roads --rejects";
pub const DEAD_LETTERS: &str = "Examples:
  rete dead-letters plant
  rete dead-letters plant --resend
  rete dead-letters plant --discard --id 120";
pub const RESEND: &str = "Example:
  rete resend dead-letters-x7Kq2p.jsonl --sink Alert=https://host/hook";
pub const QUERY: &str = "Examples:
  rete query roads '(Jam (from ?from) (to ?to))'
  rete query roads '(Stolen (plate ?p)) (not (Sighting (plate ?p)))' --limit 10 --json";
pub const WHY: &str = "Example:
  rete why roads 120";
pub const WHY_NOT: &str = "Example:
  rete why-not roads jam-grows";
pub const STATUS: &str = "Example:
  rete status --json --peer http://127.0.0.1:7700";
pub const INVITE: &str = "Example:
  rete invite --peer http://127.0.0.1:7700";
pub const TOKEN: &str = "Examples:
  rete token
  rete token --read-only";
pub const DASHBOARD: &str = "Example:
  rete dashboard --peer http://127.0.0.1:7700";
pub const MOVE: &str = "Example:
  rete move 'roads/speeding#3' laptop";
pub const LEAVE: &str = "Example:
  rete leave laptop";
pub const EVICT: &str = "Example:
  rete evict lost-laptop";
pub const REKEY: &str = "Example:
  rete rekey";
pub const BACKUP: &str = "Example:
  rete backup mesh.backup";
pub const RESTORE: &str = "Examples:
  rete restore mesh.backup
  rete restore mesh.backup --no-connectors --peer http://127.0.0.1:7701";
pub const EXAMPLE: &str = "Examples:
  rete example
  rete example traffic my-roads";
pub const COMPLETIONS: &str = "Examples:
  rete completions bash > ~/.local/share/bash-completion/completions/rete
  rete completions fish > ~/.config/fish/conf.d/rete.fish";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::options::Cli;

    #[test]
    fn every_command_has_examples_that_parse() {
        let rete = Cli::command();
        for command in rete.get_subcommands() {
            let examples = command.get_after_help().expect("examples").to_string();
            for example in examples.lines().skip(1) {
                let words =
                    example.split_whitespace().take_while(|word| !["|", ">"].contains(word));
                let words: Vec<_> = words.map(|word| word.trim_matches('\'')).collect();
                assert_eq!(words[1], command.get_name());
                assert_eq!(Cli::try_parse_from(words).err().map(|it| it.to_string()), None);
            }
        }
    }
}
