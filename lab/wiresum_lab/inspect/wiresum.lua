-- Wireshark's view of wiresum's packets:  wireshark -X lua_script:wiresum.lua FILE.pcap
-- Or copy this file into the folder of personal Lua plugins. Filter with, say, wiresum.sequence == 7.

local V1_MAGIC, V1_BYTES, MASK_BYTES = 0xd7537501, 56, 8
local V2_MAGIC, V2_BYTES, CONTRIBUTORS_AT, LAST_PART_AT = 0xd7537502, 40, 20, 29
local KINDS = {
    "contribution", "bypass", "result", "restoration", "request", "repair", "query", "reply",
    "hello", "welcome",
}
local CONTRIBUTION, BYPASS, HELLO, WELCOME = 1, 2, 9, 10
local OPERATIONS = { [0] = "sum", "maximum of 8 bits", "maximum of 16 bits" }

local wiresum = Proto("wiresum", "wiresum in-network sum")
local fields, by_name = {}, {}

-- Both versions have fields of one name, which one filter then finds. So most are 64 bits wide.
local function field(name, display, names)
    if not by_name[name] then
        local label = name:match("[^.]*$")
        if display == "address" then
            by_name[name] = ProtoField.ipv4(name, label)
        elseif name == "wiresum.magic" then
            by_name[name] = ProtoField.uint32(name, label, base.HEX)
        elseif names then
            by_name[name] = ProtoField.uint8(name, label, base.DEC, names)
        else
            by_name[name] = ProtoField.uint64(name, label, display or base.DEC)
        end
        fields[#fields + 1] = by_name[name]
    end
    return by_name[name]
end

-- Fields that follow each other, each as { name, bits, how to show it, the names of its values }.
local function layout(prefix, specs)
    for _, spec in ipairs(specs) do spec.field = field(prefix .. spec[1], spec[3], spec[4]) end
    return specs
end

local function counts(bits)
    local specs = {}
    for i, stage in ipairs({ "own_leaf", "own_pod", "other_pods", "other_leaves", "everyone" }) do
        specs[i] = { stage, bits }
    end
    return layout("wiresum.expected.", specs)
end

local V1 = layout("wiresum.", {
    { "magic", 32, base.HEX }, { "kind", 8, base.DEC, KINDS }, { "masks", 8 }, { "words", 8 },
    { "uplink", 8 }, { "job", 64, base.HEX }, { "sequence", 64 }, { "check", 64 }, { "count", 16 },
    { "window", 16 },
})
local V1_COUNTS = counts(16)
local V1_WAY = layout("wiresum.", { { "switch_id", 16 }, { "ports", 64, base.HEX } })
local V2 = layout("wiresum.", {
    { "magic", 32 }, { "kind", 8, base.DEC, KINDS }, { "operation", 2, base.DEC, OPERATIONS },
    { "words", 6 }, { "count", 16 }, { "job", 32 }, { "sequence", 32 }, { "check", 32 },
    { "contributors", 64, base.HEX }, { "uplink", 8 },
})
local V2_COUNTS = counts(11)
local V2_CALM = layout("wiresum.", { { "ports", 32 } })
local V2_COLLISION = layout("wiresum.", { { "switch_id", 16 }, { "port", 16 } })
local V2_ADDRESSED = layout("wiresum.", { { "flags", 8, base.HEX }, { "window", 16 }, { "ports", 64 } })
local PLACEMENT = layout("wiresum.placement.", {
    { "address", 32, "address" }, { "pod", 16 }, { "slots", 16 }, { "rate", 64 }, { "timeout", 32 },
    { "lifetime", 32 }, { "delay", 64 }, { "hops", 16 }, { "queue", 32 }, { "lateness", 32 },
    { "tree", 8 },
})
local contributor = ProtoField.uint16("wiresum.contributor", "contributor")
local data = ProtoField.bytes("wiresum.data", "data")
fields[#fields + 1] = contributor
fields[#fields + 1] = data
wiresum.fields = fields

-- From bit `at` on. Returns the bit after the last field.
local function show(specs, buffer, at, tree)
    for _, spec in ipairs(specs) do
        local first, bits = math.floor(at / 8), spec[2]
        local length = math.ceil((at + bits) / 8) - first
        if first + length > buffer:len() then return at end
        local range = buffer(first, length)
        if bits % 8 == 0 then
            tree:add(spec.field, range)
        else
            local value = range:bitfield(at % 8, bits)
            tree:add(spec.field, range, spec[4] and value or UInt64(value))
        end
        at = at + bits
    end
    return at
end

-- `range` is one big-endian integer, in which rank r is bit r. A large job of version 2 has other
-- marks there, which show by not matching the count.
local function show_contributors(range, count, tree)
    local ranks, size = {}, range:len()
    for rank = 0, 8 * size - 1 do
        if range(size - 1 - math.floor(rank / 8), 1):bitfield(7 - rank % 8) == 1 then
            ranks[#ranks + 1] = rank
        end
    end
    if #ranks ~= count then return count .. " hosts" end
    for _, rank in ipairs(ranks) do tree:add(contributor, range, rank) end
    return "ranks " .. table.concat(ranks, ",")
end

-- Each returns the header's length, and the ranges of the sequence, the count and the contributors.
local function show_v1(buffer, tree)
    show(V1_WAY, buffer, show(V1_COUNTS, buffer, show(V1, buffer, 0, tree), tree), tree)
    local size = math.min(MASK_BYTES * buffer(5, 1):uint(), buffer:len() - V1_BYTES)
    return V1_BYTES + size, buffer(16, 8), buffer(32, 2), size > 0 and buffer(V1_BYTES, size)
end

local function show_v2(buffer, tree, kind)
    show(V2, buffer, 0, tree)
    if kind == CONTRIBUTION or kind == BYPASS then
        local way = show(V2_COUNTS, buffer, 8 * LAST_PART_AT + 1, tree)
        show(kind == BYPASS and V2_COLLISION or V2_CALM, buffer, way, tree)
    else
        show(V2_ADDRESSED, buffer, 8 * LAST_PART_AT, tree)
    end
    return V2_BYTES, buffer(12, 4), buffer(6, 2), buffer(CONTRIBUTORS_AT, MASK_BYTES)
end

local function dissect(buffer, info, root)
    local magic = buffer:len() >= V2_BYTES and buffer(0, 4):uint()
    local show_header = magic == V2_MAGIC and show_v2
        or magic == V1_MAGIC and buffer:len() >= V1_BYTES and show_v1
    if not show_header then return false end
    local tree, kind = root:add(wiresum, buffer()), buffer(4, 1):uint()
    local length, sequence, count, contributors = show_header(buffer, tree, kind)
    local summary = KINDS[kind] or "unknown kind"
    if kind == HELLO or kind == WELCOME then
        show(PLACEMENT, buffer, 8 * length, tree)
    elseif contributors then
        local who = show_contributors(contributors, count:uint(), tree)
        summary = summary .. ", block " .. tostring(sequence:uint64()) .. ", " .. who
        if length < buffer:len() then tree:add(data, buffer(length)) end
    end
    info.cols.protocol = "wiresum"
    info.cols.info = summary
    return true
end

wiresum:register_heuristic("udp", dissect)

-- The kernel gives a job any port of this range. Wireshark has other protocols on a few of them, and
-- asks those before any heuristic. So take such ports over, and pass on what is not wiresum's.
local FIRST_PORT, LAST_PORT = 32768, 60999
local ports, owners = DissectorTable.get("udp.port"), {}

function wiresum.dissector(buffer, info, root)
    if dissect(buffer, info, root) then return buffer:len() end
    local owner = owners[info.match_uint]
    return owner and owner:call(buffer, info, root) or 0
end

for port = FIRST_PORT, LAST_PORT do
    owners[port] = ports:get_dissector(port)
    if owners[port] then ports:add(port, wiresum) end
end
