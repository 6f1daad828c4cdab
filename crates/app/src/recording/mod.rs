//! A recording: a folder of gzipped Prometheus text, which `record` writes and the other commands read.
//!
//! A file is a row of gzip members, each of which holds whole scrapes and is appended with one write.
//! So a crash or a full disk can tear only a file's last member, which the reader leaves out.

pub mod files;
pub mod reader;
pub mod selection;
pub mod target;
pub mod writer;
