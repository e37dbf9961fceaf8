//! The headline ratios, as a bar chart in SVG.

use std::fmt::Write;

const WIDTH: f64 = 760.0;
const ROW: f64 = 28.0;
/// Where the bars begin, and how far a ratio of 1 reaches.
const LEFT: f64 = 380.0;
const SCALE: f64 = 160.0;

pub struct Bar {
    pub label: &'static str,
    /// The lower quartile, the median and the upper quartile.
    pub ratio: [f64; 3],
}

pub fn svg(bars: &[Bar]) -> String {
    let (mut rows, mut y) = (String::new(), 2.0 * ROW);
    for &Bar { label, ratio } in bars {
        let [low, median, high] = ratio.map(|ratio| LEFT + ratio * SCALE);
        let colour = if ratio[1] < 1.0 { "#d98e32" } else { "#3d85c6" };
        _ = writeln!(
            rows,
            r#"<text x="12" y="{y}">{label}</text>
<path d="M{LEFT} {y}H{median:.0}" stroke="{colour}" stroke-width="18"/>
<path d="M{low:.0} {y}H{high:.0}" stroke="black"/>
<text x="{:.0}" y="{y}" fill="white" font-weight="bold">{:.2}</text>"#,
            LEFT + 6.0,
            ratio[1],
        );
        y += ROW;
    }
    let (level, height) = (LEFT + SCALE, y + ROW / 2.0);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">
<style>text {{ dominant-baseline: central }}</style>
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="20" font-weight="bold">onceward's speed, against a hand-written table or the named rival: medians and quartiles</text>
{rows}<path d="M{level} 40V{:.0}" stroke="black" stroke-dasharray="3"/>
<text x="{level}" y="{y}" text-anchor="middle">as fast</text>
</svg>
"#,
        y - ROW / 2.0,
    )
}
