//! `onceward migrate`: the only command that creates anything.

use anyhow::{Context, Result, ensure};
use onceward::migrations::{self, outbox, recovery};
use serde_json::json;

use crate::database::{Engine, Tables};
use crate::{args::Global, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Which tables. Each choice includes those before it
    #[arg(long, value_enum, ignore_case = true, default_value = "all")]
    tables: Tables,
    /// On Citus, put each tenant's rows on the shard that has its rows of this table of yours
    #[arg(long, value_name = "TABLE", conflicts_with_all = ["tables", "print"])]
    distribute_with: Option<String>,
    /// Print the SQL of every version, for your own migration tool, and do not connect
    #[arg(long)]
    print: bool,
    /// The engine to print for, in place of a database's URL
    #[arg(long, value_enum, ignore_case = true, requires = "print")]
    engine: Option<Engine>,
}

pub async fn run(Args { tables, distribute_with, print, engine }: Args, global: &Global) -> Result<()> {
    if print {
        let engine = engine.map_or_else(|| global.database.engine(), Ok);
        let engine = engine.context("--print needs --engine, or a URL to tell the engine from")?;
        let sql = script(engine, tables, global.database.schema(engine)?);
        return global.output.either(sql.trim_end(), &json!({ "sql": sql }));
    }
    let what = match tables {
        Tables::Records => "the records' tables",
        Tables::Outbox => "the tables of the records and the outbox",
        Tables::All => "the tables of the records, the outbox and recovery",
    };
    let engine = global.database.engine()?;
    let schema = global.database.schema(engine)?.map(|name| format!(", in the schema {name}"));
    let plan = format!("This will create or upgrade {what}{}.", schema.unwrap_or_default());
    let warning = "Any tables of release 0.1 are all upgraded, and every replica of that release will stop serving. That cannot be undone. \
                   The upgrade waits for transactions that are using those tables, such as a backup's.";
    terminal::note([&plan, warning]);
    if let Some(table) = &distribute_with {
        ensure!(engine == Engine::Postgres, "--distribute-with is only for PostgreSQL with Citus");
        let plan = format!("It will then distribute them with {table}.");
        terminal::note([
            &plan,
            "Calls wait while the rows are copied, and every replica must be restarted afterwards.",
        ]);
    }
    terminal::confirm(global.yes)?;
    global.database.migrate(tables, distribute_with.as_deref()).await?;
    global.output.either("The tables are now up to date.", &json!({ "result": "migrated" }))
}

fn script(engine: Engine, tables: Tables, schema: Option<&str>) -> String {
    let sets = match engine {
        Engine::Sqlite => [migrations::SQLITE, outbox::SQLITE, recovery::SQLITE],
        Engine::Postgres => [migrations::POSTGRES, outbox::POSTGRES, recovery::POSTGRES],
        Engine::Mysql | Engine::Mariadb => [migrations::MYSQL, outbox::MYSQL, recovery::MYSQL],
    };
    let wanted = match tables {
        Tables::Records => &sets[..1],
        Tables::Outbox => &sets[..2],
        Tables::All => &sets[..],
    };
    let preamble = schema.map(|name| {
        let quoted = format!("\"{}\"", name.replace('"', "\"\""));
        format!("CREATE SCHEMA IF NOT EXISTS {quoted};\nSET search_path = {quoted};\n\n")
    });
    preamble.unwrap_or_default() + &wanted.concat().join("\n")
}
