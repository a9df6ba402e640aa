#!/usr/bin/env node
import { launchBinary } from "./launch.mjs";

launchBinary("token-aware");
