"""The Gradio page: one `gr.HTML`, made of the files beside this one."""

from pathlib import Path

import gradio as gr
from fastapi import FastAPI


def mount_page(app: FastAPI) -> None:
    """Serve the page at the root of `app`."""
    html, css, script = (
        Path(__file__).with_suffix(suffix).read_text(encoding="utf-8") for suffix in (".html", ".css", ".js")
    )
    with gr.Blocks(title="lit-aug paint", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(html, js_on_load=script, apply_default_css=False)
    # The usual themes fetch their fonts from Google.
    theme = gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"])
    gr.mount_gradio_app(app, page, "/", theme=theme, css=css, footer_links=[], ssr_mode=False, mcp_server=False)
