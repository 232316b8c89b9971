//! Lines over time, as SVG.

use std::fmt::Write;

const WIDTH: f32 = 640.0;
const HEIGHT: f32 = 180.0;
const COLOURS: [&str; 3] = ["#1565c0", "#c62828", "#2e7d32"];

/// A title, and named lines of (second, value).
pub type Panel<'a> = (&'a str, Vec<(&'a str, Vec<(f32, f32)>)>);

pub fn svg(panels: &[Panel<'_>], events: &[(f32, &str)]) -> String {
    let tall = panels.len() as f32 * (HEIGHT + 70.0);
    let mut out = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 800 {tall}' font-family='sans-serif' font-size='12'>\n"
    );
    out += "<rect width='100%' height='100%' fill='white'/>\n";
    for ((title, lines), at) in panels.iter().zip(0_u8..) {
        let all = lines.iter().flat_map(|(_, points)| points);
        let (end, highest) = all.fold((0.0_f32, 0.0_f32), |most, point| (most.0.max(point.0), most.1.max(point.1)));
        let step = [1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0]
            .into_iter()
            .find(|step| highest / step < 7.0)
            .unwrap_or(500.0);
        let (x, y) = (|second: f32| second / end * WIDTH, |value: f32| HEIGHT * (1.0 - value / highest));
        _ = writeln!(
            out,
            "<g transform='translate(45 {})'><text y='-18' font-weight='bold'>{title}</text>",
            40.0 + f32::from(at) * (HEIGHT + 70.0)
        );
        for value in (0..=(highest / step) as u8).map(|tick| f32::from(tick) * step) {
            _ = writeln!(
                out,
                "<path d='M0 {0:.0}h{WIDTH}' stroke='#ddd'/><text x='-6' y='{0:.0}' dy='4' text-anchor='end'>{value}</text>",
                y(value)
            );
        }
        for (second, what) in events {
            _ = writeln!(
                out,
                "<path d='M{0:.0} 0v{HEIGHT}' stroke='#999'/><text x='{0:.0}' y='{1}'>{second} s: {what}</text>",
                x(*second),
                HEIGHT + 16.0
            );
        }
        for (((name, points), colour), row) in lines.iter().zip(COLOURS).zip(1..) {
            let points: Vec<_> =
                points.iter().map(|(second, value)| format!("{:.0},{:.1}", x(*second), y(*value))).collect();
            _ = writeln!(
                out,
                "<polyline points='{}' fill='none' stroke='{colour}' stroke-width='2'/>",
                points.join(" ")
            );
            _ = writeln!(out, "<text x='{}' y='{}' fill='{colour}'>{name}</text>", WIDTH + 10.0, row * 18);
        }
        out += "</g>\n";
    }
    out + "</svg>\n"
}
