// Starts the page.
import "./keys.js";
import "./panel.js";
import "./pointer.js";
import "./preview.js";
import { start } from "./files.js";

start();
