//! The database libraries that the bank can be served on.

use onceward_tests::Engine;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Driver {
    /// diesel-async on deadpool, for every engine
    #[default]
    DieselAsync,
    /// Synchronous diesel on r2d2, for postgres and sqlite
    Blocking,
    /// sqlx on its own pool, for postgres
    Sqlx,
}

impl Driver {
    /// Fails unless onceward has this driver for `engine`.
    pub fn check(self, engine: Engine) -> anyhow::Result<()> {
        match self {
            Self::DieselAsync => {}
            Self::Blocking => anyhow::ensure!(
                !engine.is_mysql(),
                "`--driver blocking` needs `--engine postgres` or `--engine sqlite`"
            ),
            Self::Sqlx => anyhow::ensure!(engine.is_postgres(), "`--driver sqlx` needs `--engine postgres`"),
        }
        Ok(())
    }
}
