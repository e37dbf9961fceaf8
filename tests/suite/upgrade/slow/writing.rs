//! Has a released server write the [dumps](crate::upgrade::dumps), into `target/tmp`, from where they are copied to `tests/fixtures`.
//!
//! For the folder `0.1.0`, run `writes_the_records` alone, with the `probe-server` of commit c1287da.

use std::{fs, path::Path};

use crate::support::prelude::*;
use crate::upgrade::format_2::{self, Payloads};
use crate::upgrade::{Release, calls, dumps, tables, upgrade};

on_each_engine!([sqlite_released postgres mariadb mysql] writes_the_records, writes_every_table);
on_each_engine!([sqlite_released postgres mariadb mysql] writes_format_2);

async fn writes_format_2(engine: Engine) {
    for payloads in [Payloads::Clear, Payloads::Encrypted] {
        format_2::write_dump(engine, payloads, env!("CARGO_TARGET_TMPDIR")).await;
        format_2::finish(engine, payloads, env!("CARGO_TARGET_TMPDIR")).await;
    }
}

async fn writes_the_records(engine: Engine) {
    let db = tables::empty(engine).await;
    db.execute(dumps::CREATE_HEARD).await;
    calls::records::store(&db).await;
    save_and_upgrade(&db, Release::V0_1_0).await;
    calls::records::finish(&db, Probe::on(&db)).await;
}

async fn writes_every_table(engine: Engine) {
    let db = tables::empty(engine).await;
    db.execute(dumps::CREATE_HEARD).await;
    calls::store_all(&db).await;
    save_and_upgrade(&db, Release::V0_1_1).await;
    calls::finish_all(&db, || Probe::on(&db)).await;
}

async fn save_and_upgrade(db: &Database, release: Release) {
    let (dump, file) =
        (dumps::dump(db).await, Path::new(env!("CARGO_TARGET_TMPDIR")).join(release.file(db.engine())));
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, &dump).unwrap();

    // SQLite keeps a table's comments, which have been edited since.
    let code = |lines: Vec<String>| -> Vec<String> {
        let lines = lines.iter().flat_map(|text| text.lines());
        lines.filter(|line| !line.trim_start().starts_with("--")).map(String::from).collect()
    };
    let copy = release.restore(db.engine(), &dump).await;
    assert_eq!(
        code(tables::snapshot(&copy).await),
        code(tables::snapshot(db).await),
        "the dump restores to the same"
    );
    release.make_recent(db).await;
    upgrade(db).await;
}
