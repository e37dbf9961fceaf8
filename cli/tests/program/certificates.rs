//! Certificates made with the options that PostgreSQL's manual gives to `openssl`: their only name is the common name.

use std::{fs, os::unix::fs::PermissionsExt};

use tempfile::TempDir;

use crate::support::*;

const NEW_KEY: &str = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";

/// A folder of files `NAME.crt` and `NAME.key`.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    pub fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.0.path().display())
    }

    /// The text of `files`, one after another.
    pub fn read(&self, files: &[&str]) -> String {
        files.iter().map(|file| fs::read_to_string(self.path(file)).unwrap()).collect()
    }

    pub async fn openssl(&self, line: &str) {
        Run::of(isolated("openssl").args(line.split_whitespace()).current_dir(&self.0)).await.succeeds();
    }

    /// A certificate that signs itself, and says that it is an authority.
    pub async fn self_signed(&self, name: &str, common_name: &str) {
        let files = format!("-keyout {name}.key -out {name}.crt");
        self.openssl(&format!("req -new -x509 -text {NEW_KEY} {files} -subj /CN={common_name}")).await;
    }

    /// With no `extensions`, OpenSSL before 3.2 makes it X.509 version 1.
    pub async fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &str) {
        self.openssl(&format!("req -new {NEW_KEY} -keyout {name}.key -out request -subj /CN={common_name}"))
            .await;
        fs::write(self.path("extensions"), extensions).unwrap();
        let extended = if extensions.is_empty() { "" } else { "-extfile extensions" };
        let signer = format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial");
        self.openssl(&format!("x509 -req -in request -text {signer} {extended} -out {name}.crt")).await;
    }

    /// Runs `openssl ca` as the authority `name`, which keeps a list of what it has revoked.
    pub async fn as_authority(&self, name: &str, line: &str) {
        let settings = format!(
            "[ca]\ndefault_ca=own\n[any]\ncommonName=supplied\n\
             [own]\ndatabase={name}.index\ndefault_md=sha256\npolicy=any\nnew_certs_dir=.\nrand_serial=yes\n"
        );
        fs::write(self.path("settings"), settings).unwrap();
        fs::File::options().create(true).append(true).open(self.path(&format!("{name}.index"))).unwrap();
        self.openssl(&format!("ca -config settings -cert {name}.crt -keyfile {name}.key {line}")).await;
    }

    /// Lets a server, which runs as another user, read the key `name`. Returns the flags of MySQL that name the pair.
    pub fn for_mysql(&self, name: &str) -> String {
        let key = self.path(&format!("{name}.key"));
        fs::set_permissions(&key, fs::Permissions::from_mode(0o644)).unwrap();
        format!("--ssl-key={key} --ssl-cert={}", self.path(&format!("{name}.crt")))
    }
}
