//! Zone files with whatever is in them.

use proptest::prelude::*;
use selvedge_zone::file::{parse, write};
use selvedge_zone::name;

const PIECES: &str = r#"a|@|*|b.c|z.|.|\.|\200|\|"|"x y"|""|(|)|;|IN|1|0|65535|1h|52 1 N 4 E 0m|192.0.2.1|::1|\#|00|alpn=h2|$|${1,2,x}|1-3"#;
const KINDS: &str = "A AAAA TXT MX CNAME NS SRV CAA DS LOC HTTPS NSEC NAPTR SSHFP URI HINFO RP DNSKEY TYPE999 SOA";

fn line() -> impl Strategy<Value = String> {
    let piece = || prop::sample::select(PIECES.split('|').collect::<Vec<_>>());
    let (start, kind) = (
        prop_oneof![4 => Just("w"), 1 => Just("$GENERATE 1-2 w$"), 2 => piece()],
        prop::sample::select(KINDS.split(' ').collect::<Vec<_>>()),
    );
    (start, kind, prop::collection::vec(piece(), 0..5))
        .prop_map(|(start, kind, data)| format!("{start} {kind} {}", data.join(" ")))
}

/// What is accepted is written so that it reads as the same.
fn check(line: &str) -> Result<(), TestCaseError> {
    let read = |text: &str| parse(text.as_bytes(), &name::of("z"), &[name::of("ns.example")], 100);
    match read(line) {
        Ok(records) => prop_assert!(read(&write(&records)).is_ok_and(|again| again == records), "{}", write(&records)),
        Err(why) => {
            prop_assert!(why.to_string().starts_with("line 1: ") || why.to_string().contains("no records"), "{}", why)
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10_000, ..super::seeded() })]

    #[test]
    fn a_line_is_refused_by_number_or_survives_an_export(line in line()) {
        check(&line)?;
    }

    #[test]
    fn so_is_any_data_of_any_type(kind in prop_oneof![1..66_u16, 255..259_u16], data in prop::collection::vec(prop_oneof![0..4_u8, any::<u8>()], 0..24)) {
        check(&format!("w TYPE{kind} \\# {} {}", data.len(), data.iter().map(|byte| format!("{byte:02x}")).collect::<String>()))?;
    }
}
