-- Wireshark's view of wiresum's packets:  wireshark -X lua_script:wiresum.lua FILE.pcap
-- Or copy this file into the folder of personal Lua plugins. Filter with, say, wiresum.sequence == 7.

local MAGIC, HEADER_BYTES, MASK_BYTES = 0xd7537501, 56, 8
local KINDS = {
    "contribution", "bypass", "result", "restoration", "request", "repair", "query", "reply",
    "hello", "welcome",
}
local HELLO, WELCOME = 9, 10

local wiresum = Proto("wiresum", "wiresum in-network sum")
local fields = {}

-- Registers fields that follow each other, each as { name, bytes, how to show it }.
local function layout(prefix, specs)
    for _, spec in ipairs(specs) do
        local name, make = prefix .. spec[1], ProtoField["uint" .. 8 * spec[2]]
        if spec[3] == "address" then
            spec.field = ProtoField.ipv4(name, spec[1])
        else
            spec.field = make(name, spec[1], spec[3] or base.DEC, spec[4])
        end
        fields[#fields + 1] = spec.field
    end
    return specs
end

local BLOCK = layout("wiresum.", {
    { "magic", 4, base.HEX }, { "kind", 1, base.DEC, KINDS }, { "masks", 1 }, { "words", 1 },
    { "uplink", 1 }, { "job", 8, base.HEX }, { "sequence", 8 }, { "check", 8 }, { "count", 2 },
    { "window", 2 }, { "expected.own_leaf", 2 }, { "expected.own_pod", 2 },
    { "expected.other_pods", 2 }, { "expected.other_leaves", 2 }, { "expected.everyone", 2 },
    { "switch_id", 2 }, { "ports", 8, base.HEX },
})
local PLACEMENT = layout("wiresum.placement.", {
    { "address", 4, "address" }, { "pod", 2 }, { "slots", 2 }, { "rate", 8 }, { "timeout", 4 },
    { "lifetime", 4 },
})
local contributor = ProtoField.uint16("wiresum.contributor", "contributor")
local data = ProtoField.bytes("wiresum.data", "data")
fields[#fields + 1] = contributor
fields[#fields + 1] = data
wiresum.fields = fields

local function show(specs, buffer, offset, tree)
    for _, spec in ipairs(specs) do
        if offset + spec[2] > buffer:len() then return end
        tree:add(spec.field, buffer(offset, spec[2]))
        offset = offset + spec[2]
    end
end

-- The masks are one big-endian integer, in which rank r is bit r.
local function show_contributors(buffer, size, tree)
    local ranks = {}
    for rank = 0, 8 * size - 1 do
        local byte = buffer(HEADER_BYTES + size - 1 - math.floor(rank / 8), 1)
        if byte:bitfield(7 - rank % 8) == 1 then
            tree:add(contributor, byte, rank)
            ranks[#ranks + 1] = rank
        end
    end
    return table.concat(ranks, ",")
end

local function dissect(buffer, info, root)
    if buffer:len() < HEADER_BYTES or buffer(0, 4):uint() ~= MAGIC then return false end
    local tree = root:add(wiresum, buffer())
    local kind, size = buffer(4, 1):uint(), MASK_BYTES * buffer(5, 1):uint()
    local summary = KINDS[kind] or "unknown kind"
    show(BLOCK, buffer, 0, tree)
    if kind == HELLO or kind == WELCOME then
        show(PLACEMENT, buffer, HEADER_BYTES, tree)
    elseif HEADER_BYTES + size <= buffer:len() then
        local ranks = show_contributors(buffer, size, tree)
        summary = summary .. ", block " .. tostring(buffer(16, 8):uint64()) .. ", ranks " .. ranks
        if HEADER_BYTES + size < buffer:len() then tree:add(data, buffer(HEADER_BYTES + size)) end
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
