//! The token authenticator for the static tokens of `--token-auth-file`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use skeg_object::{Str, User};
use skeg_pki::FileError;

use crate::{Rejected, TokenAuthenticator, TokenIdentity};

/// The users of a token file. They are keyed by the hash of their token, so that the timing of a
/// lookup reveals nothing about any token.
pub struct TokenFile(HashMap<Box<[u8]>, TokenIdentity>);

/// A malformed line of a token file. The message never quotes the line, as it holds a token.
#[derive(Debug, thiserror::Error)]
#[error("line {line} {problem}")]
pub(crate) struct ParseError {
    line: usize,
    problem: LineError,
}

#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("has a quote that is not closed")]
    UnclosedQuote,
    #[error("needs at least 3 columns, with commas between: token, user name, uid")]
    TooFewColumns,
    #[error("has a space before a quote, which makes the quote part of a name")]
    SpaceBeforeQuote,
}

impl TokenFile {
    /// Reads a file of `token,user,uid[,"group,group"]` lines. If two lines have the same token,
    /// the later one wins.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let text = fs::read_to_string(path).map_err(|error| FileError::new(path, error))?;
        Self::parse(&text).map_err(|problem| FileError::new(path, problem))
    }

    /// One token that is in no file.
    pub fn single(token: &str, user: User) -> Self {
        let hash = digest(&SHA256, token.as_bytes());
        let identity = TokenIdentity::new(user, Vec::new());
        Self(HashMap::from([(hash.as_ref().into(), identity)]))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, ParseError> {
        let mut users = HashMap::new();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            if line.trim().is_empty() {
                continue;
            }
            let (token, user) = parse_line(line).map_err(|problem| ParseError {
                line: number,
                problem,
            })?;
            if !token.is_empty() {
                let hash = digest(&SHA256, token.as_bytes());
                users.insert(hash.as_ref().into(), TokenIdentity::new(user, Vec::new()));
            }
        }
        Ok(Self(users))
    }
}

/// Parses one line as CSV. Lines are parsed separately, because a stray quote would otherwise turn
/// the next user's token into a group name.
fn parse_line(line: &str) -> Result<(String, User), LineError> {
    if line.matches('"').count() % 2 == 1 {
        return Err(LineError::UnclosedQuote);
    }
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .trim(csv::Trim::All)
        .from_reader(line.as_bytes());
    let record = match reader.records().next() {
        Some(Ok(record)) if record.len() >= 3 => record,
        _ => return Err(LineError::TooFewColumns),
    };
    if record.iter().any(|column| column.starts_with('"')) {
        return Err(LineError::SpaceBeforeQuote);
    }
    let groups = record
        .get(3)
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|group| !group.is_empty())
        .map(Str::from)
        .collect();
    let user = User {
        name: record[1].into(),
        uid: record[2].into(),
        groups,
        ..User::default()
    };
    Ok((record[0].to_owned(), user))
}

#[async_trait]
impl TokenAuthenticator for TokenFile {
    async fn authenticate(
        &self,
        token: &str,
        _audiences: &[Str],
    ) -> Result<Option<TokenIdentity>, Rejected> {
        let hash = digest(&SHA256, token.as_bytes());
        Ok(self.0.get(hash.as_ref()).cloned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_from_any_editor_is_read() {
        let text =
            "\u{feff}one,ann,1,\"dev, ops\",ignored\r\n\r\n,nobody,0\ntwo,old,2\r two , bob,,\n";
        let file = TokenFile::parse(text).unwrap();
        let user = async |token| {
            file.authenticate(token, &[])
                .await
                .unwrap()
                .map(|found| found.user().clone())
        };
        let ann = User {
            uid: "1".into(),
            ..User::new("ann", &["dev", "ops", "system:authenticated"])
        };
        assert_eq!(user("one").await, Some(ann));
        assert_eq!(
            user("two").await,
            Some(User::new("bob", &["system:authenticated"]))
        );
        assert_eq!(user("").await, None);
        assert_eq!(user("on").await, None);
    }

    #[test]
    fn an_error_names_the_line_but_not_the_token() {
        let error = |text| TokenFile::parse(text).err().unwrap().to_string();
        assert_eq!(
            error("a,b,c\r\n\r\nsecret,ann\r\n"),
            "line 3 needs at least 3 columns, with commas between: token, user name, uid"
        );
        assert_eq!(
            error("a,b,c,\"dev\nsecret,ann,1"),
            "line 1 has a quote that is not closed"
        );
        assert!(error("a, b, c, \"dev,ops\"").starts_with("line 1 has a space before a quote"));
    }
}
